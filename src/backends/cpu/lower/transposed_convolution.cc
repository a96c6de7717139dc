// A product gives each input pixel's contribution through every tap, and each output pixel then sums those that reach
// it.

#include <algorithm>

#include "backends/cpu/lower/product.h"
#include "base/memory.h"

namespace strop::cpu {
namespace {

/// Weights are `[inputs, outputs / groups, kernel...]`, and are taken in the order `[inputs, kernel..., outputs]`.
Matrices matrices_of(const Shape& weights, int64_t groups) {
  const int64_t depth = weights[0] / groups;
  const int64_t columns = element_count(weights) / weights[0];
  Matrices matrices{.layout = {depth, columns, columns, 1}, .order = channels_last(weights.size())};
  for (int64_t group = 1; group < groups; ++group) matrices.offsets.push_back(group * depth * columns);
  return matrices;
}

bool is_supported(const Shape& weights, int64_t groups) {
  return weights.size() > 2 && weights.size() <= 2 + kMaxSpatialAxes && groups > 0 && weights[0] % groups == 0;
}

/// For each output position on one axis, the offsets of the contributions that reach it.
struct Sources {
  std::span<const int64_t> at(int64_t position) const {
    return std::span(offsets).subspan(starts[position], starts[position + 1] - starts[position]);
  }
  int64_t size() const { return std::ssize(starts) - 1; }

  Ints starts = {0, 1};
  Ints offsets = {0};
};

Sources sources_of(const Window& window, size_t axis, int64_t input_size, int64_t pixel_stride, int64_t tap_stride) {
  check_memory(window.output[axis] + input_size * window.kernel[axis], sizeof(int64_t));
  Sources sources{{0}, {}};
  for (int64_t position = 0; position < window.output[axis]; ++position) {
    for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
      const int64_t reach = position + window.pads_begin[axis] - tap * window.dilations[axis];
      if (reach >= 0 && reach % window.strides[axis] == 0 && reach / window.strides[axis] < input_size) {
        sources.offsets.push_back(reach / window.strides[axis] * pixel_stride + tap * tap_stride);
      }
    }
    sources.starts.push_back(std::ssize(sources.offsets));
  }
  return sources;
}

struct Summation {
  void run(const Frame& frame, const Destination& to, Share pixels, int thread) const {
    const float** rows = frame.at<const float*>(scratch) + thread * (taps + 1);
    const float* bias = to.epilogue_at(frame).bias;
    const int64_t length = axes[2].size();
    for (int64_t line = pixels.begin / length; line * length < pixels.end; ++line) {
      const int64_t plane = line / axes[1].size();
      const float* sample = frame.at(contributions) + plane / axes[0].size() * sample_stride;
      const std::span<const int64_t> planes = axes[0].at(plane % axes[0].size());
      const std::span<const int64_t> lines = axes[1].at(line % axes[1].size());
      const Share own =
          Share::between(std::max(pixels.begin, line * length), std::min(pixels.end, (line + 1) * length));
      float* out = to.output_at(frame, own.begin);
      for (int64_t pixel = own.begin; pixel < own.end; ++pixel, out += to.row_stride) {
        for (int64_t first = 0; first < to.channels; first += width) {
          int64_t count = 0;
          if (bias != nullptr) rows[count++] = bias + first;
          for (const int64_t z : planes) {
            for (const int64_t y : lines) {
              for (const int64_t x : axes[2].at(pixel - line * length))
                rows[count++] = sample + first * taps + z + y + x;
            }
          }
          if (width == 1 || count == 0) {
            float sum = 0;
            for (int64_t i = 0; i < count; ++i) sum += *rows[i];
            std::fill_n(out + first, width, sum);
          } else {
            frame.kernels.fold_rows(Fold::kSum, rows, count, out + first, width);
          }
        }
      }
      frame.kernels.finish(to.epilogue_at(frame, own.begin), to.output_at(frame, own.begin), to.row_stride, own.size(),
                           to.channels);
    }
  }

  std::array<Sources, kMaxSpatialAxes> axes;
  Address contributions;
  Address scratch;
  int64_t sample_stride;
  int64_t taps;
  /// The channels of one group.
  int64_t width;
};

bool lower(Planner& p, const ConvTranspose& op, const float* packed) {
  const Shape shape = p.shape(p.input(1));
  if (!is_supported(shape, op.groups) || !p.is_float(p.input(1))) return false;
  const Ints order = channels_last(shape.size());
  const View x = p.in_rows(p.view(p.input(0)), order);
  const Window window = op.window(x.shape, shape);
  const Matrices matrices = matrices_of(shape, op.groups);

  Products products{.rows = x.size() / x.shape[1],
                    .depth = matrices.layout.depth,
                    .columns = matrices.layout.columns,
                    .a = x.address(),
                    .a_stride = x.row_stride(order).value_or(0),
                    .b = packed != nullptr ? RightOperand{packed}
                                           : pack_at_run_time(p, p.arranged(p.view(p.input(1)), order), matrices)};
  for (int64_t group = 1; group < op.groups; ++group) {
    products.items.push_back(
        {group * products.depth, group * matrices.packed_size(p.kernels()), 0, group * products.columns});
  }
  const int64_t row = op.groups * products.columns;
  const View contributions = p.allocate(checked_mul(products.rows, row));
  // An empty image still has an output where the kernel is wider than the stride.
  if (products.rows > 0) emit_products(p, p.info("gemm"), products, contributions, row);

  Summation sum{.contributions = contributions.address(), .taps = element_count(window.kernel), .width = shape[1]};
  sum.scratch = p.allocate(DType::kI64, {p.threads(), sum.taps + 1}, row_major(2)).address();
  sum.sample_stride = row;
  int64_t tap_stride = sum.width;
  for (size_t axis = window.kernel.size(); axis-- > 0;
       sum.sample_stride *= x.shape[2 + axis], tap_stride *= window.kernel[axis]) {
    sum.axes[kMaxSpatialAxes - window.kernel.size() + axis] =
        sources_of(window, axis, x.shape[2 + axis], sum.sample_stride, tap_stride);
  }
  const int64_t pixels = x.shape[0] * element_count(window.output);
  const int64_t tasks =
      p.tasks(pixels, 40.0 * static_cast<double>(pixels * op.groups) + 0.1 * static_cast<double>(contributions.size()));
  p.defer(order, "overlap-add", bias_of(p, 2), {contributions.buffer, sum.scratch.buffer},
          [=](const Destination& to) -> StepFunction {
            return [=](const Frame& frame) {
              frame.pool.run(tasks,
                             [&](int64_t task, int thread) { sum.run(frame, to, Share(pixels, tasks, task), thread); });
            };
          });
  return true;
}

}  // namespace

Lowering find_transposed_convolution(const Node& node, Weights& weights) {
  const auto* op = node.as<ConvTranspose>();
  if (op == nullptr) return {};
  const float* packed = nullptr;
  if (Weights::can_pack(node, 1) && is_supported(node.input(1)->fact.value.shape(), op->groups)) {
    packed = weights.pack(node, 1, matrices_of(node.input(1)->fact.value.shape(), op->groups));
  }
  return [op, packed](Planner& p) { return lower(p, *op, packed); };
}

}  // namespace strop::cpu
