#pragma once

#include "runtime/partition.h"
#include "runtime/run_tensors.h"

namespace strop {

struct ExecutorOptions {
  /// Off, work that turns out not to run where it was placed is an error.
  bool fallback = true;
  /// Without it, each plan that reads a tensor of the host copies it for itself.
  Uploader upload;
};

/// Runs an inferred graph, region by region. The graph and the back ends outlive it. It is safe to share among threads.
class Executor {
 public:
  /// With no back ends, every node runs with its reference kernel.
  Executor(const Graph& graph, std::span<Backend* const> backends);
  /// `placements` are the graph's, on `backends`.
  Executor(const Graph& graph, std::vector<Placement> placements, std::span<Backend* const> backends,
           const ExecutorOptions& options);
  ~Executor();

  /// `arguments` are the graph's inputs, on either side. An output may share memory with anything. Outputs are on the
  /// host, unless it `leaves_on_device` those that are there.
  std::vector<Tensor> run(std::vector<Tensor> arguments, Trace* trace, bool leaves_on_device = false) const;

  /// Has each region's program rehearse the facts that follow from each sample of the graph's inputs. Returns false if
  /// some region was left out, since its shapes depend on data.
  bool rehearse(std::span<const std::vector<Fact>> samples) const;

 private:
  class Stage;

  struct Output {
    size_t slot = 0;
    /// If it is not null, there is no slot.
    const Value* constant = nullptr;
    /// False where the graph's owner reads it.
    bool may_stay = false;
  };

  std::vector<Tensor> run(RunTensors& tensors, Trace* trace, bool leaves_on_device) const;

  /// The outer values, other than constants, that a subgraph reads. Their slots follow those of its inputs.
  std::vector<const Value*> captures_;
  std::vector<std::unique_ptr<Stage>> stages_;
  size_t slot_count_ = 0;
  std::vector<Output> outputs_;
  /// The slots of all the outputs, and of those that may not stay on a device.
  std::vector<size_t> output_slots_, owners_slots_;
};

}  // namespace strop
