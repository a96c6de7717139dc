// Products of floats with weights that stay as 4-bit or 8-bit codes.

#include <algorithm>
#include <cstring>

#include "backends/cpu/lower/product.h"
#include "ops/quantization.h"

namespace strop::cpu {
namespace {

/// For each column, the words that `book` lays down a panel.
Tensor words_of(const Codebook& book, const Tensor& codes, const Tensor& scales, std::span<const uint8_t> zero_points) {
  const int64_t code_bytes = book.block_size * book.bits / 8;
  Tensor words(DType::kF32, {scales.dim(0), book.packed_rows(scales.dim(1) * book.block_size)});
  float* to = words.mutable_data<float>().data();
  const std::span<const float> steps = scales.data<float>();
  for (int64_t block = 0; block < scales.size(); ++block, to += code_bytes / sizeof(float)) {
    *to++ = steps[block];
    if (!book.zero) *to++ = zero_points[block];
    std::memcpy(to, codes.bytes() + block * code_bytes, code_bytes);
  }
  return words;
}

}  // namespace

Lowering find_coded_product(const Node& node, Weights& weights) {
  const auto* op = node.as<CodedMatMul>();
  if (op == nullptr || !Weights::can_pack(node, 2) || !node.input(1)->is_constant() || !node.input(3)->is_constant())
    return {};
  const Tensor scales = node.input(2)->fact.value.cast(DType::kF32).aligned();
  const Tensor zero_points = node.input(3)->fact.value;
  const std::span<const uint8_t> zeros = zero_points.data<uint8_t>();
  Codebook book{static_cast<int>(op->bits), op->block_size};
  if (std::ranges::count(zeros, zeros[0]) == std::ssize(zeros)) book.zero = zeros[0];

  const Tensor words = words_of(book, node.input(1)->fact.value, scales, zeros);
  const int64_t columns = words.dim(0);
  const RightOperand right{.packed = weights.pack_instead(node, 1, words, {{words.dim(1), columns, 1, words.dim(1)}}),
                           .arithmetic = Arithmetic::kCodedWeights,
                           .codebook = book};
  weights.release(node, 2);
  weights.release(node, 3);
  return [=](Planner& p) {
    auto [products, order] = rows_times_matrix(p, p.view(p.input(0)), right, columns);
    defer_products(p, std::move(products), order, "gemm");
    return true;
  };
}

}  // namespace strop::cpu
