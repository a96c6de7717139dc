#include "quantize/weights.h"

#include <algorithm>
#include <cmath>

namespace strop::quant {
namespace {

// Keeps the product of two scales a normal number.
constexpr float kLeastScale = 1e-18F;

/// Ties go to even. Unlike `nearbyint`, this needs no call on any x86-64. `x` must be under 2^22.
float rounded(float x) {
  constexpr float kWhole = 0x1.8p23F;
  return (x + kWhole) - kWhole;
}

struct BlockGrid {
  BlockGrid(float low, float high)
      : scale(std::max(high / 15 - low / 15, kLeastScale)), zero_point(std::min(rounded(-low / scale), 15.0F)) {}

  float code(float x) const { return std::clamp(rounded(x / scale) + zero_point, 0.0F, 15.0F); }

  double error(std::span<const float> block) const {
    double sum = 0;
    for (const float x : block) {
      const double difference = (code(x) - zero_point) * scale - x;
      sum += difference * difference;
    }
    return sum;
  }

  float scale;
  float zero_point;
};

/// With 16 levels, clipping a little often costs less than the coarser steps would.
BlockGrid best_grid(std::span<const float> block) {
  const auto [least, most] = std::ranges::minmax(block);
  const float low = std::min(least, 0.0F), high = std::max(most, 0.0F);
  BlockGrid best(low, high);
  double error = best.error(block);
  for (const float shrink : {0.96F, 0.92F, 0.88F}) {
    const BlockGrid trial(low * shrink, high * shrink);
    if (const double e = trial.error(block); e < error) {
      error = e;
      best = trial;
    }
  }
  return best;
}

}  // namespace

ByteWeights round_to_bytes(Filters filters, int largest_code, std::span<const float> least_scales,
                           std::span<const float> means) {
  ByteWeights result{Tensor(DType::kI8, filters.values.shape())};
  int8_t* codes = result.codes.mutable_data<int8_t>().data();
  for (int64_t output = 0; output < filters.outputs; ++output) {
    const std::span<const float> row = filters.row(output);
    float largest = 0;
    for (const float weight : row) largest = std::max(largest, std::abs(weight));
    const float scale = std::max(
        {largest / static_cast<float>(largest_code), kLeastScale, least_scales.empty() ? 0 : least_scales[output]});
    const float inverse = 1 / scale;
    const int64_t first = filters.first_channel(output);
    float drift = 0;
    for (int64_t k = 0; k < filters.depth; ++k) {
      float added = 0;
      for (const float weight : row.subspan(k * filters.taps, filters.taps)) {
        const float code = rounded(weight * inverse);
        *codes++ = static_cast<int8_t>(code);
        added += code * scale - weight;
      }
      if (!means.empty()) drift += added * means[first + k];
    }
    result.scales.push_back(scale);
    result.drift.push_back(drift);
  }
  return result;
}

BlockWeights round_to_blocks(Filters filters, int64_t block_size) {
  const Shape blocks = {filters.outputs, ceil_div(filters.depth, block_size)};
  BlockWeights result{Tensor(DType::kU4, filters.values.shape()), Tensor(DType::kF32, blocks),
                      Tensor(DType::kU4, blocks)};
  std::byte* codes = result.codes.mutable_bytes();
  std::byte* zero_points = result.zero_points.mutable_bytes();
  float* scales = result.scales.mutable_data<float>().data();
  for (int64_t output = 0; output < filters.outputs; ++output) {
    for (int64_t start = 0; start < filters.depth; start += block_size) {
      const std::span<const float> block =
          filters.row(output).subspan(start, std::min(block_size, filters.depth - start));
      const BlockGrid grid = best_grid(block);
      for (const float weight : block) *codes++ = std::byte{static_cast<uint8_t>(grid.code(weight))};
      *scales++ = grid.scale;
      *zero_points++ = std::byte{static_cast<uint8_t>(grid.zero_point)};
    }
  }
  return result;
}

}  // namespace strop::quant
