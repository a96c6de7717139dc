#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>

namespace strop::quant {
namespace {

// How much of a channel's range moves to the weights.
constexpr float kStrengths[] = {0.3F, 0.5F, 0.7F, 0.85F, 1};
// No channel counts as smaller than this share of the largest, so that only those above it are evened out.
constexpr float kQuietest[] = {0.3F, 0.1F, 0.03F, 0.01F};
// So many outputs of a layer show what its rounding costs.
constexpr int64_t kSampledOutputs = 64;
// The share of the squared error that may remain. The forecast is rough, and smoothing may cost a multiplication.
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
double predicted_error(const std::vector<float>& factors, const Channels& channels, std::span<const Range> reach,
                       Weights& weights) {
  const Range range = joint_range(reach, factors);
  double gain = 0;
  std::vector<double> power_before(factors.size() + 1);
  for (size_t k = 0; k < factors.size(); ++k) {
    const float s = factors[k];
    gain += weights.energy[k] * s * s;
    power_before[k + 1] = power_before[k] + channels.powers[k] / s / s;
  }
  double error = std::pow((double{range.high} - range.low) / 255, 2) * gain;
  for (Filters& filters : weights.magnitudes) {
    const int64_t skip = filters.groups == 1 ? ceil_div(filters.outputs, kSampledOutputs) : 1;
    for (int64_t output = 0; output < filters.outputs; output += skip) {
      const int64_t first = filters.first_channel(output);
      const double step = largest_product(filters.row(output).first(filters.depth), &factors[first]) / 127;
      error += step * step * static_cast<double>(filters.taps * skip) *
               (power_before[first + filters.depth] - power_before[first]);
    }
  }
  return error;
}

}  // namespace

std::vector<float> smoothing_factors(const Operand& operand, const Channels& channels,
                                     const std::vector<Layer>& layers) {
  if (operand.smoothing == Smoothing::kNowhere) return {};
  Weights weights(operand, layers);
  std::vector<float> loudest;
  const std::vector<Range> reach = channels.reach();
  for (const Range& range : reach) loudest.push_back(range.magnitude());

  std::vector<float> best, factors(loudest.size(), 1);
  double least = predicted_error(factors, channels, channels.ranges, weights) * kWorthwhile;
  for (const float quietest : kQuietest) {
    const std::vector<float> activations = floored(loudest, quietest), largest = floored(weights.largest, quietest);

    for (const float strength : kStrengths) {
      for (size_t k = 0; k < factors.size(); ++k)
        factors[k] = std::pow(activations[k], strength) / std::pow(largest[k], 1 - strength);
      if (const double error = predicted_error(factors, channels, reach, weights); error < least) {
        least = error;
        best = factors;
      }
    }
  }
  return best;
}

}  // namespace strop::quant
