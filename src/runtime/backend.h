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
};

/// One kind of device. It outlives its programs. Partitioning, caching and fallback live once, in the runtime.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string_view name() const = 0;
  /// The reason why `node` cannot run here, if there is one.
  virtual std::optional<std::string> refusal(const Node& node) const = 0;
  /// The region outlives the program. A constant that every reader has packed may lose its `Fact::value`.
  virtual std::unique_ptr<Program> compile(const Region& region) = 0;
};

}  // namespace strop
