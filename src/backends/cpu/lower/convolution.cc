#include "backends/cpu/lower/convolution.h"

#include <algorithm>

#include "backends/cpu/copy.h"

namespace strop::cpu {
namespace {

// With fewer channels than this, a tap is too short a loop, and a whole row of taps is taken as one.
constexpr int64_t kShortTap = 16;

/// Pads the last axis in memory, so that each row of taps is one contiguous run of channels.
void merge_last_taps(Planner& p, Convolution& conv, const View& padding) {
  Window& window = conv.window;
  const size_t rank = conv.x.rank();
  Ints before(rank, 0);
  Ints after(rank, 0);
  before.back() = std::exchange(window.pads_begin.back(), 0);
  after.back() = std::exchange(window.pads_end.back(), 0);
  const bool pads = before.back() + after.back() > 0;
  conv.x =
      pads ? padded(p, conv.x, before, after, padding, channels_last(rank)) : p.arranged(conv.x, channels_last(rank));
  conv.x.shape[1] *= std::exchange(window.kernel.back(), 1);
}

/// Whether some size of input could take Winograd's method, which starts from f32 weights.
bool suits_winograd(const Conv& op, const Shape& weights) {
  const auto is_one = [](const Ints& list) { return list.empty() || list == Ints{1, 1}; };
  return weights.size() == 4 && weights[1] >= kShortTap && weights[2] == 3 && weights[3] == 3 && op.groups == 1 &&
         is_one(op.attributes.strides) && is_one(op.attributes.dilations);
}

/// Packed f32 weights, packed again for an arithmetic that narrows them.
RightOperand narrowed(Weights& store, const float* packed, MatrixLayout layout, Arithmetic arithmetic) {
  layout.arithmetic = arithmetic;
  const Panels panels(store.kernels(), layout.columns);
  const auto make = [&](float* to) {
    store.pool().run(panels.count(), [&](int64_t panel, int) {
      const int64_t first = panels.first_column(panel);
      const int64_t width = panels.width(panel);
      pack(store.kernels(),
           {layout.depth, panels.columns(panel), width, 1, layout.taps, layout.depth * width, arithmetic},
           packed + first * layout.taps * layout.depth, to + first * layout.packed_rows(), Share(1, 1, 0));
    });
  };
  return {.packed = store.variant(packed, 0, layout.packed_rows() * panels.padded_columns(), make),
          .arithmetic = arithmetic};
}

/// A pointwise convolution of an image times a gate for each channel, as after squeeze-and-excite. Where the weights
/// are much smaller than the image, they take the gates instead.
bool lower_gated(Planner& p, Convolution conv, const RightOperand& weights) {
  const Shape shape = p.shape(p.input(0));
  const int64_t pixels = element_count(conv.window.output);
  const Expr product = p.unstored(p.input(0));
  if (!product || product->operands.size() != 1 || product->operands[0]->function.op != Op::kMul ||
      weights.packed == nullptr || weights.arithmetic != Arithmetic::kF32 || pixels < 3 * conv.outputs) {
    return false;
  }
  Expr image = product->operands[0]->operands[0];
  Expr gate = product->operands[0]->operands[1];
  if (image->view.shape != shape) std::swap(image, gate);
  Shape gate_shape(shape.size(), 1);
  std::copy_n(shape.begin(), 2, gate_shape.begin());
  if (!image->operands.empty() || !gate->operands.empty() || image->view.shape != shape ||
      gate->view.shape != gate_shape)
    return false;

  const Panels panels(p.kernels(), conv.outputs);
  const int64_t channels = shape[1];
  const View gates = p.arranged(gate->view, row_major(shape.size()));
  const View gated = p.allocate(DType::kF32, {shape[0], channels * panels.padded_columns()}, row_major(2));
  const uint32_t buffers[] = {gates.buffer, gated.buffer};
  KernelInfo info = *product->info;
  info.kernel = "gate-weights";
  p.emit(std::move(info), buffers, [=, packed = weights.packed](const Frame& frame) {
    float* to = frame.at(gated.address());
    for (int64_t sample = 0; sample < shape[0]; ++sample) {
      const float* from = packed;
      for (int64_t panel = 0; panel < panels.count(); ++panel) {
        const int64_t width = panels.width(panel);
        for (int64_t c = 0; c < channels; ++c, from += width, to += width)
          frame.kernels.normalise(from, 0, frame.at(gates.address())[sample * channels + c], nullptr, nullptr, to,
                                  width);
      }
    }
  });
  const Ints order = channels_last(shape.size());
  Products products{.rows = pixels, .depth = channels, .columns = conv.outputs, .b = {.temporary = gated.address()}};
  take_rows(p, products, image->view, order);
  for (int64_t sample = 1; sample < shape[0]; ++sample)
    products.items.push_back({sample * pixels * products.a_stride, sample * gated.strides[0], sample * pixels, 0});
  defer_products(p, std::move(products), order, "convolution", conv.bias);
  return true;
}

/// `direct` is set where Winograd's method may be used, and is the arithmetic for the direct one.
bool lower_convolution(Planner& p, const Conv& op, Weights& store, RightOperand weights,
                       std::optional<Arithmetic> direct) {
  const Shape shape = p.shape(p.input(1));
  if (!is_supported(shape, op.groups) || !p.is_float(p.input(1))) return false;
  Convolution conv{{}, op.window(p.shape(p.input(0)), shape), shape[0], bias_of(p, 2)};
  const Ints order = channels_last(shape.size());
  if (is_depthwise(shape, op.groups) && lower_expanding_depthwise(p, conv, p.view(p.input(1)))) return true;
  if (op.groups == 1 && is_pointwise(conv) && (lower_gated(p, conv, weights) || lower_projection(p, conv, weights)))
    return true;
  conv.x = p.view(p.input(0));
  if (is_depthwise(shape, op.groups)) {
    conv.x = one_channel_each(p, conv);
    lower_depthwise(p, conv, p.view(p.input(1)));
    return true;
  }
  if (direct) {
    conv.x = p.in_rows(conv.x, order);
    if (lower_winograd(p, conv, store, weights.packed, *direct)) return true;
    if (narrows(*direct))
      weights = narrowed(store, weights.packed, {.depth = shape[1], .columns = shape[0], .taps = 9}, *direct);
  }
  if (weights.packed == nullptr) {
    weights = pack_at_run_time(p, p.arranged(p.view(p.input(1)), row_major(shape.size())),
                               matrices_of(shape[0], shape[1], taps_of(shape), op.groups));
  }
  defer_products(p, direct_products(p, conv, op.groups, weights), order, "convolution", conv.bias);
  return true;
}

}  // namespace

bool is_pointwise(const Convolution& conv) {
  const auto all_are = [](const Ints& list, int64_t value) {
    return std::count(list.begin(), list.end(), value) == std::ssize(list);
  };
  const Window& window = conv.window;
  return all_are(window.kernel, 1) && all_are(window.strides, 1) && all_are(window.pads_begin, 0) &&
         all_are(window.pads_end, 0);
}

Matrices matrices_of(int64_t outputs, int64_t channels, int64_t taps, int64_t groups) {
  Matrices matrices{.layout = {channels, outputs / groups, taps, channels * taps, taps, 1}};
  for (int64_t group = 1; group < groups; ++group)
    matrices.offsets.push_back(group * (outputs / groups) * channels * taps);
  return matrices;
}

Products direct_products(Planner& p, Convolution conv, int64_t groups, RightOperand weights,
                         const std::optional<View>& padding) {
  const Window& window = conv.window;
  const Ints order = channels_last(conv.x.rank());
  const int64_t channels = conv.x.shape[1];
  const bool has_short_taps = !narrows(weights.arithmetic) && groups == 1 && conv.x.shape[1] < kShortTap &&
                              window.kernel.back() > 1 && window.dilations.back() == 1;
  Products products{.rows = conv.x.shape[0] * element_count(window.output),
                    .depth = has_short_taps ? channels * window.kernel.back() : channels / groups,
                    .columns = conv.outputs / groups,
                    .b = weights};
  if (is_pointwise(conv)) {
    take_rows(p, products, conv.x, order);
  } else {
    if (has_short_taps) {
      merge_last_taps(p, conv, padding ? *padding->sliced(0, 0, 1).reshaped({}) : p.scalar(0));
    } else {
      conv.x = left_operand(p, conv.x, order, weights.arithmetic);
    }
    products.a = conv.x.address();
    products.patches.emplace(conv.x, window);
    const Runs runs(weights.arithmetic, products.depth);
    products.patches->split_taps(runs.count, runs.pitch);
    products.zeros = (padding ? *padding : p.constant(Tensor::zeros(DType::kF32, {runs.pitch}))).address();
  }
  const int64_t packed_size =
      element_count(window.kernel) * products.depth * Panels(p.kernels(), products.columns).padded_columns();
  for (int64_t group = 1; group < groups; ++group) {
    products.items.push_back({group * products.depth, group * packed_size, 0, group * products.columns});
  }
  return products;
}

View one_channel_each(Planner& p, const Convolution& conv) {
  const Ints order = channels_last(conv.x.rank());
  const int64_t copies = conv.outputs / conv.x.shape[1];
  if (copies == 1) return p.in_rows(conv.x, order);
  Shape shape = conv.x.shape;
  shape[1] = conv.outputs;
  View repeated = p.allocate(DType::kF32, shape, order);
  for (int64_t copy = 0; copy < copies; ++copy) emit_copy(p, conv.x, repeated.sliced(1, copy, conv.x.shape[1], copies));
  return repeated;
}

Lowering find_convolution(const Node& node, Weights& weights) {
  const auto* op = node.as<Conv>();
  if (op == nullptr) return {};
  RightOperand packed;
  std::optional<Arithmetic> direct;
  if (Weights::can_pack(node, 1)) {
    const Shape shape = node.input(1)->fact.value.shape();
    if (is_supported(shape, op->groups) && !is_depthwise(shape, op->groups)) {
      const Matrices matrices = matrices_of(shape[0], shape[1], taps_of(shape), op->groups);
      const Ints& dilations = op->attributes.dilations;
      const bool merges = shape[1] < kShortTap && (dilations.empty() || dilations.back() == 1);
      if (suits_winograd(*op, shape) && !weights.is_thin(matrices.layout))
        direct = weights.arithmetic_for(node, matrices.layout);
      packed = direct ? RightOperand{weights.pack(node, 1, matrices)}
                      : pack_weights(weights, node, matrices, merges ? shape.back() : 1);
    }
  }
  return [op, &weights, packed, direct](Planner& p) { return lower_convolution(p, *op, weights, packed, direct); };
}

}  // namespace strop::cpu
