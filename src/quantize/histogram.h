#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace strop::quant {

struct Range {
  float low = 0;
  float high = 0;

  float magnitude() const { return high > -low ? high : -low; }
  Range joined(Range other) const { return {other.low < low ? other.low : low, other.high > high ? other.high : high}; }
};

/// The distribution of a tensor's finite values. A bin is a float's sign, exponent and first six bits, so one pass
/// serves any range.
struct Histogram {
  static constexpr int kDroppedBits = 17;
  static constexpr size_t kBins = size_t{1} << (32 - kDroppedBits);

  /// Stretches that reach the tails are counted in full, and the others are sampled.
  void add(std::span<const float> values);

  /// The extremes, widened to hold zero.
  Range range;
  /// Empty, or one for each bin.
  std::vector<uint64_t> counts;
  uint32_t sampler = 1;
};

enum class Method { kMinMax, kPercentile, kEntropy, kLeastError };

/// The range to spread 8-bit codes over. `percentile` is the share of values to keep inside, from 0 to 100.
Range choose_range(const Histogram& histogram, Method method, double percentile, bool symmetric);

}  // namespace strop::quant
