#include "quantize/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

namespace strop::quant {
namespace {

constexpr size_t kStretch = 64;
constexpr uint32_t kSampledOneIn = 32;
// Of the largest magnitude so far.
constexpr float kTailStart = 0.25F;

Range extremes_of_stretch(const float* values) {
  using Lanes = float __attribute__((vector_size(16)));
  Lanes low = {}, high = {};
  for (size_t i = 0; i < kStretch; i += 4) {
    Lanes x;
    std::memcpy(&x, values + i, sizeof x);
    low = x < low ? x : low;
    high = x > high ? x : high;
  }
  return {std::min({low[0], low[1], low[2], low[3]}), std::max({high[0], high[1], high[2], high[3]})};
}

/// The values of one sign, as magnitudes in rising order.
struct Bin {
  double low;
  double high;
  double count;

  double centre() const { return (low + high) / 2; }
};
using Side = std::vector<Bin>;

/// Zeros are left out, since every grid holds them exactly.
Side side_of(const Histogram& histogram, bool negative) {
  const auto edge = [](uint32_t bin) { return std::bit_cast<float>(bin << Histogram::kDroppedBits); };
  const float end = negative ? -histogram.range.low : histogram.range.high;
  Side side;
  for (uint32_t bin = 1; bin < Histogram::kBins / 2 && edge(bin) <= end; ++bin) {
    const uint64_t count = histogram.counts[bin + (negative ? Histogram::kBins / 2 : 0)];
    if (count > 0) side.push_back({edge(bin), std::min(edge(bin + 1), end), static_cast<double>(count)});
  }
  return side;
}

/// The magnitude that at most `count` values exceed.
float tail_start(const Side& side, double count) {
  for (auto bin = side.rbegin(); bin != side.rend(); ++bin) {
    if ((count -= bin->count) < 0) return static_cast<float>(bin->high);
  }
  return 0;
}

double squared_error(const Side& side, double end, double step) {
  double sum = 0;
  for (const Bin& bin : side) {
    const double x = bin.centre();
    const double clipped = std::max(x - end, 0.0);
    sum += bin.count * (x < step / 2 ? x * x : step * step / 12 + clipped * clipped);
  }
  return sum;
}

Range least_error_range(const Side& below, const Side& above, Range range, bool symmetric) {
  constexpr int kSteps = 60;
  constexpr float kShrink = 0.95F;
  const auto error = [&](Range r) {
    const double step = (double{r.high} - r.low) / 255;
    return squared_error(below, -r.low, step) + squared_error(above, r.high, step);
  };
  const auto improve = [&](float low_factor, float high_factor) {
    double least = error(range);
    Range trial = range;
    for (int i = 0; i < kSteps; ++i) {
      trial = {trial.low * low_factor, trial.high * high_factor};
      if (const double e = error(trial); e < least) {
        least = e;
        range = trial;
      }
    }
  };
  if (symmetric) {
    improve(kShrink, kShrink);
  } else {
    improve(1, kShrink);
    improve(kShrink, 1);
  }
  return range;
}

/// The Kullback-Leibler divergence of the first `kept` bins, merged into `levels`, from all of them clipped there.
double divergence(std::span<const double> bins, size_t kept, size_t levels) {
  constexpr double kTrace = 1e-4;
  const double inside = std::accumulate(bins.begin(), bins.begin() + kept, 0.0);
  const double outside = std::accumulate(bins.begin() + kept, bins.end(), 0.0);
  if (inside <= 0) return std::numeric_limits<double>::infinity();
  double sum = 0;
  for (size_t level = 0; level < levels; ++level) {
    const size_t first = level * kept / levels, last = (level + 1) * kept / levels;
    const auto used = std::count_if(&bins[first], &bins[first] + (last - first), [](double n) { return n > 0; });
    const double mass = std::accumulate(bins.begin() + first, bins.begin() + last, 0.0);
    const double q = (used > 0 ? mass / static_cast<double>(used) : kTrace) / inside;
    for (size_t i = first; i < last; ++i) {
      const double p = (bins[i] + (i + 1 == kept ? outside : 0)) / (inside + outside);
      if (p > 0) sum += p * std::log(p / q);
    }
  }
  return sum;
}

float entropy_threshold(const Side& below, const Side& above, float magnitude, size_t levels) {
  constexpr size_t kLinearBins = 2048, kStride = 8;
  const double width = double{magnitude} / kLinearBins;
  std::vector<double> bins(kLinearBins);
  for (const Side* side : {&below, &above}) {
    for (const Bin& bin : *side) {
      const size_t first = std::min(static_cast<size_t>(bin.low / width), kLinearBins - 1);
      const size_t last = std::min(static_cast<size_t>(bin.high / width), kLinearBins - 1);
      for (size_t i = first; i <= last; ++i) bins[i] += bin.count / static_cast<double>(last - first + 1);
    }
  }
  // With fewer than two bins to a level, merging loses nothing and any clipping would look good.
  size_t best = kLinearBins;
  double least = std::numeric_limits<double>::infinity();
  for (size_t kept = kLinearBins; kept >= 2 * levels; kept -= kStride) {
    if (const double d = divergence(bins, kept, levels); d < least) {
      least = d;
      best = kept;
    }
  }
  return static_cast<float>(static_cast<double>(best) * width);
}

Range clipped_range(const Histogram& histogram, Range whole, Method method, double percentile, bool symmetric) {
  const Side below = side_of(histogram, true), above = side_of(histogram, false);
  if (method == Method::kLeastError) return least_error_range(below, above, whole, symmetric);
  if (method == Method::kEntropy) {
    const float end = entropy_threshold(below, above, whole.magnitude(), whole.low < 0 ? 128 : 256);
    return {std::max(whole.low, -end), std::min(whole.high, end)};
  }
  const auto total =
      static_cast<double>(std::accumulate(histogram.counts.begin(), histogram.counts.end(), uint64_t{0}));
  const double dropped = total * (1 - percentile / 100) / 2;
  return {-tail_start(below, dropped), tail_start(above, dropped)};
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  counts.resize(kBins);
  for (size_t start = 0; start < values.size(); start += kStretch) {
    const std::span<const float> stretch = values.subspan(start, std::min(kStretch, values.size() - start));
    uint32_t weight = 1;
    if (stretch.size() == kStretch) {
      const Range found = extremes_of_stretch(stretch.data());
      if (found.low >= range.low && found.magnitude() < kTailStart * range.magnitude() && found.high <= range.high) {
        sampler = sampler * 1664525 + 1013904223;
        if ((sampler >> 16) % kSampledOneIn != 0) continue;
        weight = kSampledOneIn;
      }
    }
    for (const float x : stretch) {
      if (!std::isfinite(x)) continue;
      range = {std::min(range.low, x), std::max(range.high, x)};
      counts[std::bit_cast<uint32_t>(x) >> kDroppedBits] += weight;
    }
  }
}

Range choose_range(const Histogram& histogram, Method method, double percentile, bool symmetric) {
  const auto balanced = [&](Range r) { return symmetric ? Range{-r.magnitude(), r.magnitude()} : r; };
  const Range whole = balanced(histogram.range);
  if (method == Method::kMinMax || histogram.counts.empty() || whole.magnitude() == 0) return whole;
  const Range clipped = balanced(clipped_range(histogram, whole, method, percentile, symmetric));
  return clipped.magnitude() > 0 ? clipped : whole;
}

}  // namespace strop::quant
