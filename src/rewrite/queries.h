#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "graph/graph.h"

namespace strop {

// Small questions that rules ask of a graph. Each takes null for a value that is absent.

bool is_one_of(const Node& node, std::span<const std::string_view> op_types);
inline bool is_one_of(const Node& node, std::initializer_list<std::string_view> op_types) {
  return is_one_of(node, std::span(op_types.begin(), op_types.size()));
}
/// Whether the node has two inputs, and their order does not matter.
bool commutes(const Node& node);
/// Whether each element of the one output depends only on the broadcast inputs' elements at that position.
bool is_elementwise(const Node& node);

bool is_read(const Value* value);
/// The one node that reads `value`, however often, if it is no sink and is in the value's own graph. Otherwise null.
Node* sole_reader(const Value* value);
/// The defined node that makes `value`, if only one node of its graph reads it. Otherwise null.
Node* private_producer(const Value* value);

/// The value of a numeric constant of one element.
std::optional<double> scalar_of(const Value* value);
/// The value that all elements of a numeric constant have, if it has any.
std::optional<double> uniform_value(const Value* value);
/// Whether broadcasting `other` against `x` provably leaves the shape of `x` as it is.
bool never_widens(const Value* other, const Value* x);
/// Whether both shapes are known, and provably equal.
bool same_shape(const Value* a, const Value* b);

/// The bytes that a tensor takes in a file.
size_t stored_bytes(DType dtype, int64_t elements);
size_t stored_bytes(const Value* constant);

/// `0, 1, ..., count - 1`.
Ints identity_permutation(size_t count);
Ints inverse_permutation(const Ints& permutation);
/// Element `i` is `items[permutation[i]]`.
template <typename T>
std::vector<T> permuted(const std::vector<T>& items, const Ints& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t index : permutation) result.push_back(items[index]);
  return result;
}
/// That of a Transpose node. Throws `Unknown` if it depends on a rank that is not known.
Ints permutation_of(const Node& transpose);
/// The permutation that swaps the last two of `rank` axes.
Ints matrix_transposition(size_t rank);
/// The same elements, with axes of size 1 in front to make up `rank`. Fails if it has more axes.
Tensor with_rank(const Tensor& tensor, size_t rank);

}  // namespace strop
