#include <algorithm>

#include "backends/cpu/copy.h"
#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

constexpr int64_t kBlockPixels = 16;

/// How many taps of the window at each position of one axis count in an average's divisor.
std::vector<float> counted_taps(const Window& window, size_t axis, int64_t size, bool count_padding) {
  const int64_t low = count_padding ? -window.pads_begin[axis] : 0;
  const int64_t high = size + (count_padding ? window.pads_end[axis] : 0);
  const auto taps_before = [&](int64_t distance) {
    return std::clamp<int64_t>(ceil_div(distance, window.dilations[axis]), 0, window.kernel[axis]);
  };
  std::vector<float> counts(window.output[axis]);
  for (int64_t i = 0; i < window.output[axis]; ++i) {
    const int64_t start = i * window.strides[axis] - window.pads_begin[axis];
    counts[i] = static_cast<float>(taps_before(high - start) - taps_before(low - start));
  }
  return counts;
}

struct Pooling {
  int64_t scratch_size() const { return patches.taps() * (kBlockPixels + 1); }

  void run(const Frame& frame, Share pixels, int thread) const {
    const int64_t taps = patches.taps();
    const float** table = frame.at<const float*>(scratch) + thread * scratch_size();
    const float** rows = table + taps * kBlockPixels;
    const int64_t blocks = ceil_div(pixels.size(), kBlockPixels);
    for (int64_t i = 0; i < blocks; ++i) {
      const Share block = pixels.part(blocks, i);
      patches.locate(frame.at(input), nullptr, block, Share(taps, 1, 0), table, kBlockPixels);
      for (int64_t pixel = block.begin; pixel < block.end; ++pixel) {
        int64_t count = 0;
        for (int64_t tap = 0; tap < taps; ++tap) {
          rows[count] = table[tap * kBlockPixels + pixel - block.begin];
          count += rows[count] != nullptr ? 1 : 0;
        }
        auto* out = reinterpret_cast<float*>(frame.at<std::byte>(output) + pixel * output_pitch);
        if (of_codes) {
          frame.kernels.max_of_codes(reinterpret_cast<const uint8_t* const*>(rows), count,
                                     reinterpret_cast<uint8_t*>(out), 4 * channels);
        } else if (count > 0) {
          frame.kernels.fold_rows(fold, rows, count, out, channels);
        } else {
          std::fill_n(out, channels, 0.0F);
        }
        if (fold == Fold::kSum) frame.kernels.normalise(out, 0, 1 / divisor(pixel), nullptr, nullptr, out, channels);
      }
    }
  }

  float divisor(int64_t pixel) const {
    float product = 1;
    for (size_t axis = counts.size(); axis-- > 0; pixel /= std::ssize(counts[axis]))
      product *= counts[axis][pixel % std::ssize(counts[axis])];
    return product;
  }

  Fold fold;
  Patches patches;
  Address input;
  Address output;
  /// In bytes.
  int64_t output_pitch;
  int64_t channels;
  std::vector<std::vector<float>> counts;
  Address scratch;
  /// Each of the `channels` is four uint8.
  bool of_codes = false;
};

bool lower_pool(Planner& p, const Pool& op) {
  const Shape shape = p.shape(p.input(0));
  const bool of_codes = p.fact(p.input(0)).dtype == DType::kU8 && op.kind == Pool::Kind::kMax && shape[1] % 4 == 0 &&
                        element_count(shape) > 0;
  if (!(of_codes || p.is_float(p.input(0))) || op.kind == Pool::Kind::kLp || p.wants_outputs_from(1) ||
      shape.size() > 2 + kMaxSpatialAxes)
    return false;
  const Window window = op.window(shape);
  std::vector<std::vector<float>> counts;
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    // What a window of nothing but padding gives is left to the reference kernel.
    counts.push_back(counted_taps(window, axis, shape[2 + axis], op.count_padding));
    if (std::count(counts.back().begin(), counts.back().end(), 0.0F) > 0) return false;
  }
  const Ints order = channels_last(shape.size());
  const View x = of_codes ? as_words(p, p.view(p.input(0)), order) : p.in_rows(p.view(p.input(0)), order);
  const View out = p.allocate_rows(p.output(), order);
  Pooling pooling{op.kind == Pool::Kind::kMax ? Fold::kMax : Fold::kSum,
                  Patches(x, window),
                  x.address(),
                  out.address(),
                  *out.row_stride(order) * static_cast<int64_t>(size_of(out.dtype)),
                  x.shape[1],
                  std::move(counts),
                  {},
                  of_codes};
  pooling.scratch = p.allocate(DType::kI64, {p.threads(), pooling.scratch_size()}, row_major(2)).address();
  const int64_t pixels = pooling.patches.pixels();
  const int64_t tasks = p.tasks(
      pixels, static_cast<double>(pixels) * static_cast<double>(pooling.patches.taps() * (40 + x.shape[1])) / 10);
  p.emit("pool", {x.buffer, out.buffer, pooling.scratch.buffer}, [=](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int thread) { pooling.run(frame, Share(pixels, tasks, task), thread); });
  });
  p.define(p.output(), out);
  return true;
}

}  // namespace

Lowering find_pooling(const Node& node, Weights& /*weights*/) { return lowering_for(node, lower_pool); }

}  // namespace strop::cpu
