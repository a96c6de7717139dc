#include <algorithm>
#include <numbers>

#include "backends/cpu/lower/convolution.h"

namespace strop::cpu {
namespace {

constexpr int kMaxSide = 6;
constexpr int64_t kMostRuns = 8;
constexpr int64_t kMaxTilesInBlock = 8 * kTileRows;
// A block's transformed input should leave room in L2 for the weights that stream past it.
constexpr int64_t kBlockBytes = 448 << 10;

/// The rows of the matrix that takes a kernel's three taps to the planes, for the points in kernels/winograd.cc.
std::vector<std::array<double, 3>> kernel_transform(int side) {
  if (side == 4) return {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  constexpr double kFar = std::numbers::sqrt2;
  const auto at = [](double x, double scale) { return std::array{scale, scale * x, scale * x * x}; };
  return {{1, 0, 0}, at(kFar / 2, -2.0 / 3), at(-kFar / 2, -2.0 / 3), at(kFar, 1.0 / 6), at(-kFar, 1.0 / 6), {0, 0, 1}};
}

/// From panels of `[9, channels, width]` to panels of `[side * side, runs, width]`.
void transform_weights(Weights& store, const float* from, float* to, int side, const Runs& runs, const Panels& panels) {
  const auto g = kernel_transform(side);
  const int64_t planes = int64_t{side} * side;
  const bool narrowing = narrows(runs.arithmetic);
  std::vector<float> floats(narrowing ? store.pool().threads() * runs.depth * panels.width(0) : 0);
  store.pool().run(panels.count() * planes, [&](int64_t task, int thread) {
    const int64_t plane = task % planes;
    const int64_t column = panels.first_column(task / planes);
    const int64_t width = panels.width(task / planes);
    const float* taps[9];
    float factors[9];
    int count = 0;
    for (int tap = 0; tap < 9; ++tap) {
      taps[count] = from + (column * 9 + tap * width) * runs.depth;
      factors[count] = static_cast<float>(g[plane / side][tap / 3] * g[plane % side][tap % 3]);
      if (factors[count] != 0) ++count;
    }
    float* const packed = to + (column * planes + plane * width) * runs.size();
    float* const blended = narrowing ? floats.data() + thread * runs.depth * panels.width(0) : packed;
    store.kernels().blend(taps, factors, count, blended, width * runs.depth);
    if (narrowing)
      pack(store.kernels(), {runs.depth, width, width, 1, 1, 0, runs.arithmetic}, blended, packed, Share(1, 1, 0));
  });
}

/// Estimated cycles for the method with tiles of `side`, where 3 stands for the direct one.
double estimate(const Planner& p, const Convolution& conv, int side, Arithmetic arithmetic) {
  // Estimates for Zen 5: what one core draws from memory while it computes, and a transform's cost for each vector.
  const double bytes_per_cycle = p.threads() == 1 ? 7 : 4;
  constexpr double kTransformCycles = 5;
  const auto tiles = static_cast<double>(conv.x.shape[0] * ceil_div(conv.window.output[0], side - 2) *
                                         ceil_div(conv.window.output[1], side - 2));
  const Runs runs(arithmetic, conv.x.shape[1]);
  const auto channels = static_cast<double>(runs.depth);
  const auto words = static_cast<double>(runs.size() + (narrows(arithmetic) ? 4 * runs.count : 0));
  const auto outputs = static_cast<double>(round_up(conv.outputs, p.kernels().lanes));
  const double vectors = side * side * tiles / p.kernels().lanes;
  const double products = vectors * words * outputs / 2;
  const double memory = side * side * words * outputs * sizeof(float) / bytes_per_cycle;
  const double narrowing = narrows(arithmetic) ? vectors * (2 * channels + 12 * p.kernels().lanes) : 0;
  return std::max(products, memory) + (side == 3 ? 0 : vectors * (channels + outputs) * kTransformCycles + narrowing);
}

/// A task transforms a block of tiles, and then for each of its panels multiplies every plane and transforms back.
class Winograd {
 public:
  Winograd(Planner& p, const Convolution& conv, int side, Arithmetic arithmetic, const float* weights)
      : side_(side),
        runs_(arithmetic, conv.x.shape[1]),
        channels_(conv.x.shape[1]),
        output_(conv.window.output),
        across_(ceil_div(output_[1], side - 2)),
        down_(ceil_div(output_[0], side - 2)),
        panels_(p.kernels(), conv.outputs),
        weights_(weights),
        input_(conv.x.address()),
        zeros_(p.constant(Tensor::zeros(DType::kF32, {channels_})).address()),
        patches_(conv.x, {{side, side}, {side - 2, side - 2}, {1, 1}, conv.window.pads_begin, {}, {down_, across_}}),
        padded_(round_up(channels_, p.kernels().lanes)),
        pitch_(narrows(arithmetic) ? runs_.size() : padded_) {
    const int64_t tiles = patches_.pixels();
    const int64_t fitting = kBlockBytes / (planes() * (pitch_ + panels_.width(0)) * int64_t{sizeof(float)});
    blocks_ = ceil_div(tiles, std::clamp<int64_t>(fitting, 4 * kTileRows, kMaxTilesInBlock));
    // Threads share out the panels where there are few tiles, and so each reads only a part of the weights.
    if (blocks_ < 2 * int64_t{p.threads()} && panels_.count() >= p.threads() && conv.outputs > tiles) {
      groups_ = p.threads();
    } else {
      blocks_ = std::min(round_up(blocks_, p.threads()), ceil_div(tiles, kTileRows));
    }
    // One more cache line, so that the planes do not all fall into the same sets.
    input_plane_ = round_up(ceil_div(tiles, blocks_) * pitch_, kMaxLanes) + kMaxLanes;
    output_plane_ = ceil_div(tiles, blocks_) * panels_.width(0) + kMaxLanes;
    scratch_ = p.allocate(p.threads() * scratch_size()).address();
  }

  std::vector<uint32_t> buffers() const { return {input_.buffer, scratch_.buffer}; }
  int64_t tasks() const { return blocks_ * groups_; }

  void run(const Frame& frame, const Destination& to, int64_t task, int thread) const {
    const Kernels& kernels = frame.kernels;
    const Share tiles(patches_.pixels(), blocks_, task % blocks_);
    const Share panels(panels_.count(), groups_, task / blocks_);
    float* const inputs = frame.at(scratch_) + thread * scratch_size();
    float* const sums = inputs + planes() * input_plane_;

    for (int64_t t = 0; t < tiles.size(); ++t) {
      const float* pixels[kMaxSide * kMaxSide];
      patches_.locate(frame.at(input_), frame.at(zeros_), Share::between(tiles.begin + t, tiles.begin + t + 1),
                      Share(planes(), 1, 0), pixels, 1);
      if (!narrows(runs_.arithmetic)) {
        kernels.winograd_input({side_, channels_, inputs + t * pitch_, input_plane_}, pixels);
        continue;
      }
      float* const floats = sums + planes() * output_plane_;
      kernels.winograd_input({side_, channels_, floats, padded_}, pixels);
      runs_.narrow(kernels, floats, padded_, planes(), inputs + t * pitch_, input_plane_);
    }
    const auto weights_of = [&](int64_t panel) {
      return weights_ + panels_.first_column(panel) * runs_.size() * planes();
    };
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t width = panels_.width(panel);
      for (int64_t plane = 0; plane < planes(); ++plane) {
        const float* rows[kMostRuns * kMaxTilesInBlock];
        for (int64_t run = 0; run < runs_.count; ++run) {
          for (int64_t t = 0; t < tiles.size(); ++t)
            rows[run * kMaxTilesInBlock + t] = inputs + plane * input_plane_ + t * pitch_ + run * runs_.pitch;
        }
        const float* b = weights_of(panel) + plane * runs_.size() * width;
        const bool wraps = plane + 1 == planes() && panel + 1 == panels.end;
        multiply_panel(kernels, runs_.arithmetic,
                       {.rows = rows,
                        .row_pitch = kMaxTilesInBlock,
                        .taps = runs_.count,
                        .depth = runs_.words,
                        .b = b,
                        .c = sums + plane * output_plane_,
                        .c_stride = width,
                        .columns = static_cast<int>(width)},
                       tiles.size(), wraps ? weights_of(panels.begin) : b + runs_.size() * width);
      }
      for (int64_t t = 0; t < tiles.size(); ++t) {
        const int64_t line = (tiles.begin + t) / across_;
        const int64_t y = line % down_ * (side_ - 2);
        const int64_t x = (tiles.begin + t) % across_ * (side_ - 2);
        const int64_t pixel = (line / down_ * output_[0] + y) * output_[1] + x;
        const int64_t column = panels_.first_column(panel);
        kernels.winograd_output(
            {side_, panels_.columns(panel), sums + t * width, output_plane_},
            {to.output_at(frame, pixel, column), to.row_stride, output_[1],
             static_cast<int>(std::min<int64_t>(side_ - 2, output_[0] - y)),
             static_cast<int>(std::min<int64_t>(side_ - 2, output_[1] - x)), to.epilogue_at(frame, pixel, column)});
      }
    }
  }

 private:
  int64_t planes() const { return int64_t{side_} * side_; }
  int64_t scratch_size() const { return planes() * (input_plane_ + output_plane_ + padded_); }

  int side_;
  Runs runs_;
  int64_t channels_;
  Shape output_;
  int64_t across_;
  int64_t down_;
  Panels panels_;
  const float* weights_;
  Address input_;
  Address zeros_;
  Patches patches_;
  int64_t padded_;
  int64_t pitch_;
  int64_t blocks_ = 1;
  int64_t groups_ = 1;
  int64_t input_plane_ = 0;
  int64_t output_plane_ = 0;
  Address scratch_;
};

}  // namespace

bool lower_winograd(Planner& p, const Convolution& conv, Weights& weights, const float* packed, Arithmetic direct) {
  // The transforms magnify rounding errors, which i16 has room for and bf16 has not. Both are as fast.
  const int64_t channels = conv.x.shape[1];
  const bool may_narrow = narrows(direct) && Runs(direct, channels).count <= kMostRuns;
  // In f32, a small gain is not worth a second copy of the weights.
  double least = (narrows(direct) ? 0.95 : 0.8) * estimate(p, conv, 3, direct);
  int side = 3;
  Arithmetic arithmetic = direct;
  for (const Arithmetic candidate : {Arithmetic::kF32, may_narrow ? Arithmetic::kScaledI16Pairs : Arithmetic::kF32}) {
    for (const int tile : {4, 6}) {
      if (const double cycles = estimate(p, conv, tile, candidate); cycles < least)
        std::tie(least, side, arithmetic) = std::tuple(cycles, tile, candidate);
    }
  }
  if (side == 3) return false;

  const Runs runs(arithmetic, channels);
  const Panels panels(p.kernels(), conv.outputs);
  const float* transformed =
      weights.variant(packed, side + (narrows(arithmetic) ? 1 : 0), runs.size() * side * side * panels.padded_columns(),
                      [&](float* to) { transform_weights(weights, packed, to, side, runs, panels); });
  const Winograd winograd(p, conv, side, arithmetic, transformed);
  p.defer(channels_last(4), fmt::format("winograd-{0}x{0}{1}", side - 2, suffix_of(arithmetic)), conv.bias,
          winograd.buffers(), [winograd](const Destination& to) -> StepFunction {
            return [=](const Frame& frame) {
              frame.pool.run(winograd.tasks(),
                             [&](int64_t task, int thread) { winograd.run(frame, to, task, thread); });
            };
          });
  return true;
}

}  // namespace strop::cpu
