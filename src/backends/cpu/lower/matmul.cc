#include <algorithm>

#include "backends/cpu/lower/product.h"
#include "ops/matrix.h"

namespace strop::cpu {
namespace {

/// The matrix in the last two axes of `strides`.
Matrices matrix_of(const Shape& shape, const Ints& strides, bool transposed = false) {
  const size_t k = shape.size() - (transposed ? 1 : 2);
  const size_t n = shape.size() - (transposed ? 2 : 1);
  return {.layout = {shape[k], shape[n], strides[k], strides[n]}};
}

void lower_batched(Planner& p, View a, View b) {
  const Shape out = p.shape(p.output());
  const bool b_is_vector = b.rank() == 1;
  if (a.rank() == 1) a = *a.reshaped({1, a.size()});
  if (b_is_vector) b = *b.reshaped({b.size(), 1});
  if (!a.is_dense(Ints{std::ssize(a.shape) - 1})) a = p.arranged(a, row_major(a.rank()));

  Matrices matrices = matrix_of(b.shape, b.strides);
  matrices.offsets = leading_offsets(b, b.rank() - 2);
  Products products{.rows = a.shape[a.rank() - 2],
                    .depth = a.shape.back(),
                    .columns = b.shape.back(),
                    .a = a.address(),
                    .a_stride = a.strides[a.rank() - 2],
                    .b = {.temporary = b.address()},
                    .items = {}};

  const auto leading = [](const View& view) {
    return View{.shape = Shape(view.shape.begin(), view.shape.end() - 2),
                .strides = Ints(view.strides.begin(), view.strides.end() - 2)};
  };
  View matrix_index = leading(b);
  matrix_index.strides = dense_strides(matrix_index.shape);
  const Shape batch = to_shape(broadcast(to_dims(leading(a).shape), to_dims(matrix_index.shape)));
  const Ints a_offsets = leading_offsets(leading(a).broadcast_to(batch), batch.size());
  const Ints b_indices = leading_offsets(matrix_index.broadcast_to(batch), batch.size());
  // Small matrices that are each used once are packed just before their use, and never leave the cache.
  constexpr int64_t kCachedWords = 128 << 10;
  const int64_t packed_size = matrices.packed_size(p.kernels());
  if (matrices.offsets.size() == a_offsets.size() && packed_size <= kCachedWords &&
      (std::ssize(a_offsets) % p.threads() == 0 || std::ssize(a_offsets) > 8 * int64_t{p.threads()})) {
    products.packing.emplace(matrices.layout, p.allocate(DType::kF32, {p.threads(), packed_size}, row_major(2)));
  } else {
    products.b = pack_at_run_time(p, b, matrices);
  }
  for (int64_t i = 0; i < std::ssize(a_offsets); ++i) {
    const int64_t b_offset = products.packing ? matrices.offsets[i] : b_indices[i] * packed_size;
    products.items.push_back({a_offsets[i], b_offset, i * products.rows, 0});
  }
  if (b_is_vector) {  // The result has no axis of channels.
    const View result = p.allocate(DType::kF32, out, row_major(out.size()));
    emit_products(p, p.info("gemm"), products, result, 1);
    p.define(p.output(), result);
  } else {
    defer_products(p, std::move(products), row_major(out.size()), "gemm");
  }
}

bool lower_matmul(Planner& p, RightOperand right) {
  if (!p.is_float(p.input(0))) return false;
  const View a = p.view(p.input(0));
  if (p.fact(p.input(1)).rank() != 2) {
    lower_batched(p, a, p.view(p.input(1)));
    return true;
  }
  if (right.packed == nullptr) {
    const View b = p.view(p.input(1));
    right = pack_at_run_time(p, b, matrix_of(b.shape, b.strides));
  }
  auto [products, order] = rows_times_matrix(p, a, right, p.shape(p.input(1))[1]);
  defer_products(p, std::move(products), order, "gemm");
  return true;
}

bool lower_gemm(Planner& p, const Gemm& op, RightOperand right) {
  if (!p.is_float(p.input(0))) return false;
  const View a = p.view(p.input(0));
  if (right.packed == nullptr) {
    const View b = p.view(p.input(1));
    right = pack_at_run_time(p, b, matrix_of(b.shape, b.strides, op.transpose_b));
  }
  const Shape shape = p.shape(p.output());
  const int64_t rank = std::ssize(shape);
  const View left = op.transpose_a && rank > 1 ? a.permuted(with_innermost(row_major(rank), {rank - 2})) : a;
  auto [products, order] = rows_times_matrix(p, left, right, shape.back());

  const Value* c = p.input(2);
  const Shape c_shape = c != nullptr ? p.shape(c) : Shape();
  const bool c_is_bias =
      !c_shape.empty() && c_shape.back() == shape.back() && element_count(c_shape) == shape.back() && op.beta == 1;
  if (op.alpha == 1 && (c == nullptr || c_is_bias)) {
    defer_products(p, std::move(products), order, "gemm", bias_of(p, 2));
    return true;
  }
  const View bare = p.allocate(DType::kF32, shape, order);
  emit_products(p, p.info("gemm"), products, bare, shape.back());
  Expr result = apply(Op::kMul, leaf(bare), leaf(p.scalar(op.alpha)));
  if (c != nullptr && op.beta != 0)
    result = apply(Op::kAdd, result, apply(Op::kMul, leaf(p.view(c)), leaf(p.scalar(op.beta))));
  define_chain(p, result);
  return true;
}

RightOperand pack_matrix(const Node& node, Weights& weights, bool transposed) {
  if (!Weights::can_pack(node, 1) || node.input(1)->fact.rank() != 2) return {};
  const Shape shape = node.input(1)->fact.value.shape();
  return pack_weights(weights, node, matrix_of(shape, dense_strides(shape), transposed));
}

}  // namespace

Lowering find_matrix_product(const Node& node, Weights& weights) {
  if (node.as<MatMul>() != nullptr) {
    return [packed = pack_matrix(node, weights, false)](Planner& p) { return lower_matmul(p, packed); };
  }
  if (const auto* op = node.as<Gemm>()) {
    return
        [op, packed = pack_matrix(node, weights, op->transpose_b)](Planner& p) { return lower_gemm(p, *op, packed); };
  }
  return {};
}

}  // namespace strop::cpu
