// MatMulInteger and ConvInteger with constant weights. Both are exact. They multiply bytes where the weights less their
// zero points fit int8 and the input has one zero point, and otherwise int16.

#include <algorithm>
#include <cstring>

#include "backends/cpu/copy.h"
#include "backends/cpu/lower/convolution.h"
#include "ops/quantization.h"

namespace strop::cpu {
namespace {

// Up to this depth, sums of products of 8-bit differences are exact in f32.
constexpr int64_t kExactDepth = (1 << 24) / (255 * 255);

bool has_constant_codes(const Node& node) {
  const Value* codes = node.input(1);
  return codes != nullptr && codes->is_constant() && is_integer(codes->fact.dtype) && codes->fact.value.size() > 0 &&
         (node.input(3) == nullptr || (node.input(3)->is_constant() && is_integer(node.input(3)->fact.dtype)));
}

/// The weights less their zero points, one for all or for each position on `axis`: int8 if they fit, or else int16.
Tensor centred_weights(const Node& node, size_t axis) {
  const Tensor& codes = node.input(1)->fact.value;
  const Ints zeros = node.input(3) != nullptr ? node.input(3)->fact.value.to_ints() : Ints{0};
  const bool is_signed = codes.dtype() == DType::kI8;
  if (is_signed && std::ranges::count(zeros, 0) == std::ssize(zeros)) return codes;
  Tensor centred(DType::kI16, codes.shape());
  const std::span<int16_t> values = centred.mutable_data<int16_t>();
  const int64_t run = zeros.size() == 1 ? codes.size() : element_count(std::span(codes.shape()).subspan(axis + 1));
  bool fit = true;
  for (int64_t i = 0; i < codes.size();) {
    for (const int64_t zero : zeros) {
      for (const int64_t end = i + run; i < end; ++i) {
        const auto byte = static_cast<uint8_t>(codes.bytes()[i]);
        values[i] = static_cast<int16_t>((is_signed ? static_cast<int8_t>(byte) : byte) - zero);
        fit &= values[i] == static_cast<int8_t>(values[i]);
      }
    }
  }
  return fit ? centred.cast(DType::kI8) : centred;
}

/// From `[outer, depth, inner]` to `[outer, words, inner]`, where a word holds neighbours in depth, padded with zeros.
template <typename T>
Tensor interleaved(const Tensor& weights, int64_t outer, int64_t depth, int64_t inner) {
  constexpr int64_t kEach = sizeof(uint32_t) / sizeof(T);
  const int64_t words = ceil_div(depth, kEach);
  Tensor result(DType::kU32, {outer, words, inner});
  const auto* from = reinterpret_cast<const T*>(weights.bytes());
  uint32_t* to = result.mutable_data<uint32_t>().data();
  if (inner == 1 && depth % kEach == 0) {
    std::memcpy(to, from, weights.byte_size());
    return result;
  }
  const std::vector<T> zeros(inner);
  for (int64_t word = 0; word < outer * words; ++word, to += inner) {
    const T* rows[kEach];
    for (int64_t i = 0, k = word % words * kEach; i < kEach; ++i, ++k)
      rows[i] = k < depth ? from + (word / words * depth + k) * inner : zeros.data();
    // Batches of a fixed size, in an array that aliases nothing, are what compilers vectorise at -O2.
    constexpr int64_t kBatch = 16;
    const auto word_at = [&](int64_t j) {
      uint32_t bits = uint32_t{rows[0][j]} | uint32_t{rows[1][j]} << (32 / kEach);
      if constexpr (kEach == 4) bits |= uint32_t{rows[2][j]} << 16 | uint32_t{rows[3][j]} << 24;
      return bits;
    };
    int64_t j = 0;
    for (; j + kBatch <= inner; j += kBatch) {
      uint32_t batch[kBatch];
      for (int64_t i = 0; i < kBatch; ++i) batch[i] = word_at(j + i);
      std::memcpy(to + j, batch, sizeof batch);
    }
    for (; j < inner; ++j) to[j] = word_at(j);
  }
  return result;
}

/// Packed integer weights, and what it takes to give them their left operand.
class IntegerWeights {
 public:
  /// `centred` is `[outer, depth, inner]`, and `matrices_for` describes it with its depth in words.
  IntegerWeights(Weights& store, const Node& node, const Tensor& centred, const Shape& shape, bool may_use_bytes,
                 const std::function<Matrices(int64_t)>& matrices_for)
      : in_bytes_(may_use_bytes && centred.dtype() == DType::kI8) {
    const Tensor words = in_bytes_ ? interleaved<uint8_t>(centred, shape[0], shape[1], shape[2])
                                   : interleaved<uint16_t>(centred.cast(DType::kI16), shape[0], shape[1], shape[2]);
    const Matrices matrices = matrices_for(words.dim(1));
    right = {.packed = store.pack_instead(node, 1, words, matrices),
             .arithmetic = in_bytes_ ? Arithmetic::kBytes : Arithmetic::kI16Pairs};
    if (in_bytes_) sum_columns(store.kernels(), matrices);
  }

  /// Input 0 as words along the last axis of `order`. `zero_point_shape` broadcasts against it.
  View left(Planner& p, const Shape& zero_point_shape, const Ints& order) const {
    const Value* input = p.input(0);
    const Shape shape = p.shape(input);
    const DType dtype = in_bytes_ ? DType::kU8 : DType::kI16;
    const int64_t depth = shape[order.back()];
    const int64_t each = in_bytes_ ? 4 : 2;
    if (p.fact(input).dtype == dtype && depth % each == 0) return as_words(p, p.view(input), order);
    const auto shifted = [&](const Expr& codes) {
      if (in_bytes_) return p.fact(input).dtype == dtype ? codes : apply(Op::kAdd, codes, leaf(p.scalar(128)));
      if (p.input(2) == nullptr) return codes;
      return apply(Op::kSub, codes, leaf(p.reshaped(p.view(p.input(2)), zero_point_shape)));
    };
    Shape padded = shape;
    if (in_bytes_ && depth < each) {  // Colour planes: f32 lanes hold three bytes exactly, which saves a transpose.
      const View planes = p.view(input);
      Expr word = shifted(leaf(planes.sliced(order.back(), depth - 1, 1)));
      for (int64_t plane = depth - 1; plane-- > 0;) {
        word = apply(Op::kAdd, apply(Op::kMul, word, leaf(p.scalar(256))),
                     shifted(leaf(planes.sliced(order.back(), plane, 1))));
      }
      padded[order.back()] = 1;
      View words = materialise(p, word, DType::kI32, padded, order);
      words.dtype = DType::kF32;
      return words;
    }
    // The weights are zero where the input is padded, so that needs no values.
    padded[order.back()] = round_up(depth, each);
    const View all = p.allocate(dtype, padded, order);
    emit_chain(p, shifted(p.expression(input, element_count(shape))), all.sliced(order.back(), 0, depth));
    return as_words(p, all, order);
  }

  /// What makes up for an input that keeps its zero point: where the sums start, and the words of a pixel of padding.
  struct Offsets {
    std::optional<Address> start;
    std::optional<View> padding;
  };

  Offsets offsets(Planner& p, int64_t padding_words) const {
    if (!in_bytes_) return {};
    const int64_t columns = column_sums_.size();
    const auto fill = [=, sums = column_sums_, is_signed = p.fact(p.input(0)).dtype == DType::kI8](std::byte code,
                                                                                                   std::byte* to) {
      const uint32_t zero = static_cast<uint8_t>(code) ^ (is_signed ? 128 : 0);
      const std::span<const uint32_t> each = sums.data<uint32_t>();
      for (int64_t j = 0; j < columns; ++j) reinterpret_cast<uint32_t*>(to)[j] = 0 - zero * each[j];
      std::memset(to + columns * sizeof(uint32_t), static_cast<int>(zero), padding_words * sizeof(uint32_t));
    };
    View both;
    if (const Tensor zero = p.input(2) != nullptr ? p.fact(p.input(2)).value : Tensor::scalar(DType::kU8, 0)) {
      Tensor known(DType::kI32, {columns + padding_words});
      fill(*zero.bytes(), known.mutable_bytes());
      both = p.constant(known);
    } else {
      both = p.allocate(columns + padding_words);
      const Address code = p.stored(p.input(2)).address();
      const uint32_t buffers[] = {code.buffer, both.buffer};
      p.emit(p.movement_info("zero-point", both), buffers, [=, to = both.address()](const Frame& frame) {
        fill(*frame.at<std::byte>(code), frame.at<std::byte>(to));
      });
    }
    both.dtype = DType::kF32;
    return {both.address(), both.sliced(0, columns, padding_words)};
  }

  RightOperand right;

 private:
  void sum_columns(const Kernels& kernels, const Matrices& matrices) {
    const int64_t columns = matrices.layout.columns;
    const std::vector<float> ones(matrices.layout.packed_rows(), std::bit_cast<float>(0x01010101));
    column_sums_ = Tensor(DType::kU32, {std::ssize(matrices.offsets) * columns});
    for (int64_t group = 0; group < std::ssize(matrices.offsets); ++group) {
      multiply(kernels,
               {.arithmetic = Arithmetic::kBytes,
                .depth = std::ssize(ones),
                .columns = columns,
                .a = ones.data(),
                .b = right.packed + group * matrices.packed_size(kernels),
                .c = reinterpret_cast<float*>(column_sums_.mutable_bytes()) + group * columns},
               Share(1, 1, 0), Share(Panels(kernels, columns).count(), 1, 0));
    }
  }

  bool in_bytes_;
  Tensor column_sums_;
};

int64_t zero_points_of(const Node& node) { return node.input(3) != nullptr ? node.input(3)->fact.value.size() : 1; }

Lowering find_matrix(const Node& node, Weights& store) {
  const Shape shape = node.input(1)->fact.value.shape();
  if (shape.size() != 2 || (zero_points_of(node) != 1 && zero_points_of(node) != shape[1])) return {};
  const Value* zero_point = node.input(2);
  const bool has_one_zero_point =
      zero_point == nullptr || (zero_point->fact.has_static_shape() && zero_point->fact.size() == 1);
  const IntegerWeights weights(store, node, centred_weights(node, 1), {1, shape[0], shape[1]}, has_one_zero_point,
                               [&](int64_t words) {
                                 return Matrices{.layout = {words, shape[1], shape[1], 1}};
                               });
  return [weights, columns = shape[1]](Planner& p) {
    Shape zero_point_shape = p.input(2) != nullptr ? p.shape(p.input(2)) : Shape();
    if (element_count(zero_point_shape) == 1) zero_point_shape.clear();
    if (zero_point_shape.size() == 1) zero_point_shape.push_back(1);
    const View left = weights.left(p, zero_point_shape, row_major(p.fact(p.input(0)).rank()));
    auto [products, order] = rows_times_matrix(p, left, weights.right, columns);
    defer_products(p, std::move(products), order, "gemm", weights.offsets(p, 0).start);
    return true;
  };
}

/// Where a group's channels do not fill whole words, the sums are short enough for f32.
Lowering find_in_floats(const Node& node, const Conv& op, Weights& store) {
  const Shape shape = node.input(1)->fact.value.shape();
  if (shape[1] * taps_of(shape) > kExactDepth) return {};
  Tensor weights = centred_weights(node, 0).cast(DType::kF32);
  const float* packed = nullptr;
  if (!is_depthwise(shape, op.groups)) {
    packed = store.pack_instead(node, 1, std::exchange(weights, {}),
                                matrices_of(shape[0], shape[1], taps_of(shape), op.groups));
  }
  return [=, &op](Planner& p) {
    const Ints order = channels_last(shape.size());
    const Shape sizes = p.shape(p.input(0));
    Expr x = p.expression(p.input(0), element_count(sizes));
    if (p.input(2) != nullptr) x = apply(Op::kSub, x, leaf(p.reshaped(p.view(p.input(2)), {})));
    Convolution conv{materialise(p, x, DType::kF32, sizes, order), op.window(sizes, shape), shape[0], {}};
    if (packed == nullptr) {
      conv.x = one_channel_each(p, conv);
      lower_depthwise(p, conv, p.constant(weights));
    } else {
      defer_products(p, direct_products(p, conv, op.groups, {packed}), order, "convolution");
    }
    View sums = p.stored(p.output());
    sums.dtype = DType::kF32;  // That is what the kernel has written.
    define_chain(p, leaf(sums));
    return true;
  };
}

Lowering find_window(const Node& node, const Conv& op, Weights& store) {
  const Shape shape = node.input(1)->fact.value.shape();
  if (!is_supported(shape, op.groups) || (zero_points_of(node) != 1 && zero_points_of(node) != shape[0])) return {};
  if (op.groups > 1 && shape[1] % 2 != 0) return find_in_floats(node, op, store);
  const int64_t taps = taps_of(shape);
  const IntegerWeights weights(store, node, centred_weights(node, 0), {shape[0], shape[1], taps},
                               op.groups == 1 || shape[1] % 4 == 0,
                               [&](int64_t words) { return matrices_of(shape[0], words, taps, op.groups); });
  return [=, &op](Planner& p) {
    const Ints order = channels_last(shape.size());
    const IntegerWeights::Offsets offsets = weights.offsets(p, op.groups * ceil_div(shape[1], 4) * shape.back());
    Convolution conv{{}, op.window(p.shape(p.input(0)), shape), shape[0], offsets.start};
    if (weights.right.arithmetic == Arithmetic::kBytes && op.groups == 1 && is_pointwise(conv) &&
        lower_projection(p, conv, weights.right))
      return true;
    conv.x = weights.left(p, {}, order);
    defer_products(p, direct_products(p, conv, op.groups, weights.right, offsets.padding), order, "convolution",
                   conv.bias);
    return true;
  };
}

}  // namespace

Lowering find_integer_product(const Node& node, Weights& weights) {
  if (node.as<MatMulInteger>() != nullptr && has_constant_codes(node)) return find_matrix(node, weights);
  const auto* op = node.as<ConvInteger>();
  return op != nullptr && has_constant_codes(node) ? find_window(node, op->conv, weights) : Lowering();
}

}  // namespace strop::cpu
