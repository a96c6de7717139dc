#pragma once

#include <vector>

#include "ops/builder.h"
#include "ops/operator.h"

namespace strop {

/// A composite's inputs, in the graph that it expands into.
class Arguments {
 public:
  explicit Arguments(std::span<Value* const> list) : list_(list) {}

  size_t size() const { return list_.size(); }
  /// Null if the input was left out.
  Value* optional(size_t i) const { return i < list_.size() ? list_[i] : nullptr; }
  /// Fails if the input was left out.
  Value* operator[](size_t i) const;

 private:
  std::span<Value* const> list_;
};

/// An operator that is defined as a formula of simpler ones. Its shapes, cost and reference kernel follow from the
/// formula, and a `Session` inlines it, so it runs on every back end's fast kernels.
class Composite : public Operator {
 public:
  /// Adds the formula, at `kNewestOpset`, and returns the outputs; one that the node does not want may be null or
  /// missing. It may read the arguments' facts. If that throws `Unknown`, it is expanded at run time instead.
  virtual std::vector<Value*> expand(Builder& b, Arguments in) const = 0;

  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;
};

/// Replaces each composite node that can be expanded before the run with its formula, in subgraphs too.
void expand_composites(Graph& graph);

}  // namespace strop
