#pragma once

#include "runtime/backend.h"

namespace strop {

/// Runs an inferred graph, region by region. The graph and the back ends outlive it. It is safe to share among threads.
class Executor {
 public:
  /// With no back ends, every node runs with its reference kernel.
  Executor(const Graph& graph, std::span<Backend* const> backends);
  ~Executor();

  /// `arguments` are the graph's inputs, followed by `captures()`. An output may share memory with anything.
  std::vector<Tensor> run(std::vector<Tensor> arguments, Trace* trace) const;

  /// Has each region's program rehearse the facts that follow from each sample of the graph's inputs. Returns false if
  /// some region was left out, since its shapes depend on data.
  bool rehearse(std::span<const std::vector<Fact>> samples) const;

  /// The outer values, other than constants, that a subgraph reads.
  const std::vector<const Value*>& captures() const { return captures_; }

 private:
  class Stage;

  std::vector<const Value*> captures_;
  std::vector<std::unique_ptr<Stage>> stages_;
  size_t slot_count_ = 0;
  /// For each output, its slot or the constant that it is.
  std::vector<std::pair<size_t, const Value*>> outputs_;
};

}  // namespace strop
