#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>

namespace strop::quant {
namespace {

// How much of a channel's range moves to the weights.
constexpr float kStrengths[] = {0.3F, 0.5F, 0.7F};
// A channel that was quiet on a few samples may be loud on the next, so none counts as smaller than this share.
// The second is for extreme outliers, and must be clearly better again.
constexpr float kQuietest[] = {0.1F, 0.01F};
// The share of the squared error that may remain. Smoothing brings more channels near the end of the range, where new
// data is clipped, so it must promise a clear gain.
constexpr double kWorthwhile = 0.6;

std::vector<float> floored(std::vector<float> magnitudes, float quietest) {
  const float largest = std::ranges::max(magnitudes);
  for (float& x : magnitudes) x = largest > 0 ? std::max(x / largest, quietest) : 1;
  return magnitudes;
}

/// The readers' weights, reduced to what the error depends on.
struct Weights {
  Weights(const Operand& operand, const std::vector<Layer>& layers)
      : largest(operand.channels), energy(operand.channels) {
    for (const size_t reader : operand.readers) {
      Filters& filters = magnitudes.emplace_back(layers[reader].filters());
      for (int64_t output = 0; output < filters.outputs; ++output) {
        const std::span<float> row = filters.row(output);
        const int64_t first = filters.first_channel(output);
        for (int64_t k = 0; k < filters.depth; ++k) {
          float most = 0;
          for (const float weight : row.subspan(k * filters.taps, filters.taps)) {
            most = std::max(most, std::abs(weight));
            energy[first + k] += double{weight} * weight;
          }
          row[k] = most;
          largest[first + k] = std::max(largest[first + k], most);
        }
      }
    }
  }

  /// Each row starts with the largest magnitude among each channel's taps.
  std::vector<Filters> magnitudes;
  std::vector<float> largest;
  std::vector<double> energy;
};

float largest_product(std::span<const float> a, const float* b) {
  float lanes[4] = {};
  for (size_t i = 0; i < a.size(); ++i) lanes[i % 4] = std::max(lanes[i % 4], a[i] * b[i]);
  return std::ranges::max(lanes);
}

/// Proportional to the expected squared error of the readers' outputs, if rounding errors are independent.
double predicted_error(const std::vector<float>& factors, const Channels& channels, Weights& weights) {
  Range range;
  double gain = 0;
  std::vector<double> power_before(factors.size() + 1);
  for (size_t k = 0; k < factors.size(); ++k) {
    const float s = factors[k];
    range = {std::min(range.low, channels.ranges[k].low / s), std::max(range.high, channels.ranges[k].high / s)};
    gain += weights.energy[k] * s * s;
    power_before[k + 1] = power_before[k] + channels.squares[k] / channels.count / s / s;
  }
  double error = std::pow((double{range.high} - range.low) / 255, 2) * gain;
  for (Filters& filters : weights.magnitudes) {
    for (int64_t output = 0; output < filters.outputs; ++output) {
      const int64_t first = filters.first_channel(output);
      const double step = largest_product(filters.row(output).first(filters.depth), &factors[first]) / 127;
      error +=
          step * step * static_cast<double>(filters.taps) * (power_before[first + filters.depth] - power_before[first]);
    }
  }
  return error;
}

}  // namespace

void Channels::add(const Tensor& tensor, size_t axis) {
  if (tensor.size() == 0) return;
  const int64_t inner = dense_strides(tensor.shape())[axis];
  const std::span<const float> values = tensor.data<float>();
  for (size_t start = 0, k = 0; start < values.size(); start += inner, k = k + 1 == ranges.size() ? 0 : k + 1) {
    Range range = ranges[k];
    double sum = 0, square = 0;
    for (const float x : values.subspan(start, inner)) {
      if (!std::isfinite(x)) continue;
      range = {std::min(range.low, x), std::max(range.high, x)};
      sum += x;
      square += double{x} * x;
    }
    ranges[k] = range;
    sums[k] += sum;
    squares[k] += square;
  }
  count += static_cast<double>(values.size()) / static_cast<double>(ranges.size());
}

std::vector<float> smoothing_factors(const Operand& operand, const Channels& channels,
                                     const std::vector<Layer>& layers) {
  if (operand.smoothing == Smoothing::kNowhere || channels.count == 0) return {};
  Weights weights(operand, layers);
  std::vector<float> loudest;
  for (const Range& range : channels.ranges) loudest.push_back(range.magnitude());

  std::vector<float> best, factors(loudest.size(), 1);
  double best_error = predicted_error(factors, channels, weights);
  for (const float quietest : kQuietest) {
    const std::vector<float> activations = floored(loudest, quietest), largest = floored(weights.largest, quietest);
    double least = best_error * kWorthwhile;
    for (const float strength : kStrengths) {
      for (size_t k = 0; k < factors.size(); ++k)
        factors[k] = std::pow(activations[k], strength) / std::pow(largest[k], 1 - strength);
      if (const double error = predicted_error(factors, channels, weights); error < least) {
        least = best_error = error;
        best = factors;
      }
    }
  }
  return best;
}

}  // namespace strop::quant
