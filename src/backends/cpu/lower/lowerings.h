#pragma once

#include "backends/cpu/planner.h"
#include "backends/cpu/weights.h"
#include "runtime/faults.h"

namespace strop::cpu {

/// The node's fast lowering, with its weights packed, or an empty one.
Lowering find_lowering(const Node& node, Weights& weights);

// Each serves one family of operators, and returns an empty lowering for any other.
Lowering find_movement(const Node& node, Weights& weights);
Lowering find_gather(const Node& node, Weights& weights);
Lowering find_scatter(const Node& node, Weights& weights);
Lowering find_predictor(const Node& node, Weights& weights);
Lowering find_elementwise(const Node& node, Weights& weights);
Lowering find_quantization(const Node& node, Weights& weights);
Lowering find_convolution(const Node& node, Weights& weights);
Lowering find_transposed_convolution(const Node& node, Weights& weights);
Lowering find_matrix_product(const Node& node, Weights& weights);
Lowering find_integer_product(const Node& node, Weights& weights);
Lowering find_coded_product(const Node& node, Weights& weights);
Lowering find_attention(const Node& node, Weights& weights);
Lowering find_recurrent(const Node& node, Weights& weights);
Lowering find_normalization(const Node& node, Weights& weights);
Lowering find_reduction(const Node& node, Weights& weights);
Lowering find_pooling(const Node& node, Weights& weights);
Lowering find_sampling(const Node& node, Weights& weights);

/// Defines the node's output as `first op second`, if they are int32 or int64 and there is such a kernel.
bool lower_integer_binary(Planner& planner, Op op, const Value* first, const Value* second);

/// Whether the node may become part of an element-wise chain.
bool joins_chains(const Node& node);

/// The last resort, for any node: its reference kernel, on dense operands in the arena.
void lower_to_reference(Planner& planner);

/// A lowering that passes the node's definition to `lower`, if it is a `T`.
template <typename T>
Lowering lowering_for(const Node& node, bool (*lower)(Planner&, const T&)) {
  const T* op = node.as<T>();
  return op == nullptr ? Lowering() : [=](Planner& planner) { return lower(planner, *op); };
}

/// The first that is not empty.
Lowering first_of(std::initializer_list<Lowering> lowerings);

}  // namespace strop::cpu
