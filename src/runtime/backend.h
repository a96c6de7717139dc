#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/trace.h"
#include "graph/graph.h"

namespace strop {

/// A run of nodes for one back end, whose shapes all follow from its inputs before anything runs.
struct Region {
  /// In topological order.
  std::vector<const Node*> nodes;
  /// What the nodes read from outside, but for constants.
  std::vector<const Value*> inputs;
  std::vector<const Value*> outputs;
  /// The values whose elements decide some shape. Those among the inputs are part of a plan's key, and the rest can be
  /// computed from those, from constants and from shapes.
  std::unordered_set<const Value*> sizing;
};

/// Kernels, layouts and buffer offsets for one set of input shapes. Any number of threads may run it at once.
class Plan {
 public:
  virtual ~Plan() = default;
  /// Allocates and fills `outputs`. `trace`, if not null, receives one span for each kernel.
  virtual void run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs, Trace* trace) const = 0;
};

/// A region with its weights packed. It is immutable, and its plans share the weights.
class Program {
 public:
  virtual ~Program() = default;
  /// `inputs` have static shapes, and values where they are sizing. Fails if they do not fit the nodes.
  virtual std::unique_ptr<Plan> specialise(std::vector<Fact> inputs) const = 0;
  /// Does ahead of time whatever would make `specialise` slow for these sets of inputs, and for ones like them.
  virtual void rehearse(std::span<const std::vector<Fact>> /*samples*/) const {}
};

/// Rough rates of a device with memory of its own, by which the partitioner weighs copies against work.
struct DeviceRates {
  double seconds_per_copy;
  double copied_bytes_per_second;
  double seconds_per_kernel;
  double flops_per_second;
  double bytes_per_second;
};

/// One kind of device. It outlives its programs. Partitioning, caching and fallback live once, in the runtime.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string_view name() const = 0;
  /// Absent where the plans work on the host's tensors. Otherwise they take tensors from either side, but sizing ones
  /// from the host, and may return them on either.
  virtual std::optional<DeviceRates> rates() const { return std::nullopt; }
  /// Rewrites the graph, before it is partitioned, in ways that pay on this device alone.
  virtual void prepare(Graph& /*graph*/) const {}
  /// The reason why `node` cannot run here, if there is one.
  virtual std::optional<std::string> refusal(const Node& node) const = 0;
  /// The region outlives the program. A constant that every reader has packed may lose its `Fact::value`.
  virtual std::unique_ptr<Program> compile(const Region& region) = 0;
};

}  // namespace strop
