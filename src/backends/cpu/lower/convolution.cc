#include "backends/cpu/lower/convolution.h"

#include <algorithm>

#include "backends/cpu/copy.h"
#include "ops/quantization.h"

namespace strop::cpu {
namespace {

// With fewer channels than this, a tap is too short a loop, and a whole row of taps is taken as one.
constexpr int64_t kShortTap = 16;
// Up to this depth, sums of products of 8-bit differences are exact in f32.
constexpr int64_t kExactDepth = (1 << 24) / (255 * 255);

bool is_supported(const Shape& weights, int64_t groups) {
  return weights.size() > 2 && weights.size() <= 2 + kMaxSpatialAxes && groups > 0 && weights[0] % groups == 0;
}

bool is_depthwise(const Shape& weights, int64_t groups) {
  return weights[0] == groups && weights[1] == 1 && groups > 1 && weights.size() <= 4;
}

int64_t taps_of(const Shape& weights) { return element_count(std::span(weights).subspan(2)); }

/// For row-major `[outputs, channels, taps]`, or if `taps_outside`, `[outputs, taps, channels]`.
Matrices matrices_of(int64_t outputs, int64_t channels, int64_t taps, int64_t groups, bool taps_outside = false) {
  Matrices matrices{.layout = {channels, outputs / groups, taps_outside ? 1 : taps, channels * taps, taps,
                               taps_outside ? channels : 1}};
  for (int64_t group = 1; group < groups; ++group)
    matrices.offsets.push_back(group * (outputs / groups) * channels * taps);
  return matrices;
}

bool is_pointwise(const Convolution& conv) {
  const auto all_are = [](const Ints& list, int64_t value) {
    return std::count(list.begin(), list.end(), value) == std::ssize(list);
  };
  const Window& window = conv.window;
  return all_are(window.kernel, 1) && all_are(window.strides, 1) && all_are(window.pads_begin, 0) &&
         all_are(window.pads_end, 0);
}

/// Pads the last axis in memory, so that each row of taps is one contiguous run of channels.
void merge_last_taps(Planner& p, Convolution& conv) {
  Window& window = conv.window;
  const size_t rank = conv.x.rank();
  Ints before(rank, 0);
  Ints after(rank, 0);
  before.back() = std::exchange(window.pads_begin.back(), 0);
  after.back() = std::exchange(window.pads_end.back(), 0);
  const bool pads = before.back() + after.back() > 0;
  conv.x = pads ? padded(p, conv.x, before, after, p.scalar(0), channels_last(rank))
                : p.arranged(conv.x, channels_last(rank));
  conv.x.shape[1] *= std::exchange(window.kernel.back(), 1);
}

/// `conv.x` may still have any layout.
Products direct_products(Planner& p, Convolution conv, int64_t groups, RightOperand weights) {
  const Window& window = conv.window;
  const Ints order = channels_last(conv.x.rank());
  const bool has_short_taps =
      groups == 1 && conv.x.shape[1] < kShortTap && window.kernel.back() > 1 && window.dilations.back() == 1;
  if (has_short_taps) {
    merge_last_taps(p, conv);
  } else {
    conv.x = p.in_rows(conv.x, order);
  }
  Products products{.rows = conv.x.shape[0] * element_count(window.output),
                    .depth = conv.x.shape[1] / groups,
                    .columns = conv.outputs / groups,
                    .a = conv.x.address(),
                    .b = weights};
  if (!has_short_taps && is_pointwise(conv)) {
    products.a_stride = *conv.x.row_stride(order);
  } else {
    products.patches.emplace(conv.x, window);
    products.zeros = p.constant(Tensor::zeros(DType::kF32, {products.depth})).address();
  }
  const int64_t packed_size =
      element_count(window.kernel) * products.depth * Panels(p.kernels(), products.columns).padded_columns();
  for (int64_t group = 1; group < groups; ++group) {
    products.items.push_back({group * products.depth, group * packed_size, 0, group * products.columns});
  }
  return products;
}

bool lower_convolution(Planner& p, const Conv& op, Weights& store, const float* packed) {
  const Shape shape = p.shape(p.input(1));
  if (!is_supported(shape, op.groups) || !p.is_float(p.input(1))) return false;
  Convolution conv{p.view(p.input(0)), op.window(p.shape(p.input(0)), shape), shape[0], bias_of(p, 2)};
  const Ints order = channels_last(shape.size());
  if (is_depthwise(shape, op.groups)) {
    conv.x = p.in_rows(conv.x, order);
    lower_depthwise(p, conv, p.view(p.input(1)));
    return true;
  }
  if (packed != nullptr && op.groups == 1 && shape[1] >= kShortTap) {
    conv.x = p.in_rows(conv.x, order);
    if (lower_winograd(p, conv, store, packed)) return true;
  }
  RightOperand weights{packed};
  if (packed == nullptr) {
    weights = pack_at_run_time(p, p.arranged(p.view(p.input(1)), row_major(shape.size())),
                               matrices_of(shape[0], shape[1], taps_of(shape), op.groups));
  }
  defer_products(p, direct_products(p, conv, op.groups, weights), order, "convolution", conv.bias);
  return true;
}

Lowering find_integer_convolution(const Node& node, const Conv& op, Weights& store) {
  if (!has_constant_codes(node)) return {};
  const Shape shape = node.input(1)->fact.value.shape();
  const int64_t zero_points = node.input(3) != nullptr ? node.input(3)->fact.value.size() : 1;
  if (!is_supported(shape, op.groups) || (zero_points != 1 && zero_points != shape[0])) return {};
  const int64_t taps = taps_of(shape);
  const bool in_pairs = shape[1] % 2 == 0;
  if (!in_pairs && shape[1] * taps > kExactDepth) return {};

  Shape zero_point_shape(shape.size(), 1);
  zero_point_shape[0] = zero_points;
  const DType dtype = in_pairs ? DType::kI16 : DType::kF32;
  Tensor weights = centred_weights(node, zero_point_shape, dtype);
  const float* packed = nullptr;
  if (!is_depthwise(shape, op.groups)) {
    const Matrices matrices = matrices_of(shape[0], in_pairs ? shape[1] / 2 : shape[1], taps, op.groups, true);
    packed = store.pack_instead(node, 1, std::exchange(weights, {}).transposed(channels_last(shape.size())), matrices);
  }

  return [=, &op](Planner& p) {
    const Ints order = channels_last(shape.size());
    const Convolution conv{centred_input(p, {}, dtype, order), op.window(p.shape(p.input(0)), shape), shape[0], {}};
    if (packed == nullptr) {
      lower_depthwise(p, conv, p.constant(weights));
    } else {
      Products products = direct_products(p, conv, op.groups, {packed});
      if (in_pairs) products.arithmetic = Arithmetic::kI16Pairs;
      defer_products(p, std::move(products), order, in_pairs ? "convolution-int16" : "convolution");
    }
    if (!in_pairs) {  // The kernel has written floats.
      View sums = p.stored(p.output());
      sums.dtype = DType::kF32;
      define_chain(p, leaf(sums));
    }
    return true;
  };
}

}  // namespace

Lowering find_convolution(const Node& node, Weights& weights) {
  if (const auto* op = node.as<ConvInteger>()) return find_integer_convolution(node, op->conv, weights);
  const auto* op = node.as<Conv>();
  if (op == nullptr) return {};
  const float* packed = nullptr;
  if (Weights::can_pack(node, 1)) {
    const Shape shape = node.input(1)->fact.value.shape();
    if (is_supported(shape, op->groups) && !is_depthwise(shape, op->groups)) {
      packed = weights.pack(node, 1, matrices_of(shape[0], shape[1], taps_of(shape), op->groups));
    }
  }
  return [op, &weights, packed](Planner& p) { return lower_convolution(p, *op, weights, packed); };
}

}  // namespace strop::cpu
