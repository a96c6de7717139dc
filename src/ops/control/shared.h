#pragma once

#include <span>
#include <vector>

#include "ops/operator.h"

namespace strop {

// Each registers the operators of one file in this folder.
void register_branches_and_loops(Registry& registry);
void register_scans(Registry& registry);
void register_containers(Registry& registry);

/// Joins tensors along an axis that they have. Fails unless there is one, and they agree on their types and other axes.
Tensor concatenate(std::span<const Tensor> parts, int64_t axis);
/// Joins tensors of one type and shape along a new axis.
Tensor stack(std::span<const Tensor> parts, int64_t axis);
/// `count` positions of an axis, which must be in range.
Tensor section(const Tensor& x, size_t axis, int64_t start, int64_t count);
/// One position of an axis, without that axis.
Tensor layer(const Tensor& x, size_t axis, int64_t position);
/// Adds to a list whose length a model decides, within the memory limit.
void append_item(std::vector<Tensor>& items, const Tensor& item);

/// The element type of a value, and nothing else.
Fact element_type(const Fact& fact);
Fact sequence_fact(DType item_dtype);
/// Fails unless `body` has these numbers of inputs and outputs.
void require_signature(const Graph& body, size_t inputs, size_t outputs);
/// Fails unless `value` is an empty optional or has the element type that `fact` gives, if it gives one.
void require_element_type(const Tensor& value, const Fact& fact);

/// Where the values that pass from one iteration to the next stand among a body's inputs and outputs.
struct CarriedValues {
  size_t first_input;
  size_t first_output;

  /// Infers `body` with facts for these values that hold in every iteration, and returns what holds after the last.
  /// The body's other inputs must have their facts.
  std::vector<Fact> infer(Graph& body, std::vector<Fact> initial) const;
  /// Moves an iteration's results into the next one's arguments. Fails if a type changes, which `infer` rules out.
  void pass_on(const Graph& body, std::span<Tensor> results, std::span<Tensor> arguments) const;
};

/// The fact of a body's output stacked over `count` iterations.
Fact stacked_fact(const Fact& each, int64_t axis, const Dim& count);
/// What each iteration gave as output `index` of `body`, stacked. With no iterations, unknown sizes are 0.
Tensor stack_iterations(std::span<const Tensor> values, const Graph& body, size_t index, int64_t axis);

}  // namespace strop
