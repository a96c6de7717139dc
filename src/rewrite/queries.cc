#include "rewrite/queries.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/movement.h"

namespace strop {

bool is_one_of(const Node& node, std::span<const std::string_view> op_types) {
  return node.domain.empty() && std::find(op_types.begin(), op_types.end(), node.op_type) != op_types.end();
}

bool commutes(const Node& node) {
  return node.inputs().size() == 2 && is_one_of(node, {"Add", "Mul", "And", "Or", "Xor", "Equal", "Sum", "Min", "Max"});
}

bool is_elementwise(const Node& node) {
  if (!node.domain.empty() || node.outputs().size() != 1) return false;
  return node.as<Unary>() != nullptr || node.as<Binary>() != nullptr ||
         (node.op && is_one_of(node, {"Where", "Clip", "Cast"}));
}

bool is_read(const Value* value) { return value != nullptr && !value->uses().empty(); }

Node* sole_reader(const Value* value) {
  if (!is_read(value)) return nullptr;
  Node* reader = value->uses().front().node;
  for (const Use& use : value->uses()) {
    if (use.node != reader) return nullptr;
  }
  return !reader->is_sink() && &reader->graph() == &value->graph() ? reader : nullptr;
}

Node* private_producer(const Value* value) {
  Node* node = sole_reader(value) != nullptr ? value->producer() : nullptr;
  return node != nullptr && node->op ? node : nullptr;
}

std::optional<double> scalar_of(const Value* value) {
  if (value == nullptr || !value->is_constant() || !is_numeric(value->fact.dtype) || value->fact.value.size() != 1) {
    return std::nullopt;
  }
  return value->fact.value.to_double();
}

std::optional<double> uniform_value(const Value* value) {
  if (value == nullptr || !value->is_constant() || !is_numeric(value->fact.dtype)) return std::nullopt;
  const Tensor& tensor = value->fact.value;
  const size_t width = size_of(tensor.dtype());
  if (tensor.size() == 0 || std::memcmp(tensor.bytes(), tensor.bytes() + width, tensor.byte_size() - width) != 0) {
    return std::nullopt;
  }
  return Tensor::borrow(tensor.dtype(), {}, tensor.bytes(), nullptr).to_double();
}

bool never_widens(const Value* other, const Value* x) {
  if (!other->fact.shape) return false;
  const Dims& dims = *other->fact.shape;
  if (dims.empty()) return true;
  if (!x->fact.shape || x->fact.rank() < dims.size()) return false;
  return std::equal(dims.rbegin(), dims.rend(), x->fact.shape->rbegin(),
                    [](const Dim& size, const Dim& full) { return size == 1 || size == full; });
}

bool same_shape(const Value* a, const Value* b) { return a->fact.shape && a->fact.shape == b->fact.shape; }

size_t stored_bytes(DType dtype, int64_t elements) {
  const int64_t bits = is_numeric(dtype) ? bits_of(dtype) : static_cast<int64_t>(size_of(dtype)) * 8;
  return static_cast<size_t>(ceil_div(checked_mul(elements, bits), 8));
}

size_t stored_bytes(const Value* constant) {
  if (constant == nullptr || !constant->is_constant() || is_container(constant->fact.dtype)) return 0;
  return stored_bytes(constant->fact.dtype, constant->fact.value.size());
}

Ints identity_permutation(size_t count) {
  Ints permutation(count);
  std::iota(permutation.begin(), permutation.end(), 0);
  return permutation;
}

Ints inverse_permutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  return inverse;
}

Ints permutation_of(const Node& transpose) {
  const size_t stated = transpose.attributes.integers("perm").size();
  const Fact& x = transpose.input(0)->fact;
  return transpose.as<Transpose>()->permutation(x.shape || stated == 0 ? x.rank() : stated);
}

Ints matrix_transposition(size_t rank) {
  Ints permutation = identity_permutation(rank);
  if (rank >= 2) std::swap(permutation[rank - 1], permutation[rank - 2]);
  return permutation;
}

Tensor with_rank(const Tensor& tensor, size_t rank) {
  if (tensor.rank() > rank) fail("a constant has more than {} axes", rank);
  Shape shape = tensor.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return tensor.reshaped(std::move(shape));
}

}  // namespace strop
