#include "backends/cpu/narrowing_error.h"

#include <algorithm>
#include <cstring>

#include "base/convert.h"

namespace strop::cpu {
namespace {

constexpr int64_t kSampledColumns = 16;
// The deviation of a rounding to a grid of 1 / 46,000 of the norm, in both operands.
constexpr double kRounding = 9e-6;
// A channel whose weights are this much under the usual is taken to be unused.
constexpr double kUnused = 1e-7;

/// The sum of squares of each input channel's weights, over a few evenly spaced columns.
std::vector<double> channel_energies(const Tensor& weights, const MatrixLayout& layout) {
  std::vector<double> energies(layout.depth);
  const int64_t columns = std::min(layout.columns, kSampledColumns);
  const auto size = static_cast<int64_t>(size_of(weights.dtype()));
  for (int64_t k = 0; k < layout.depth; ++k) {
    std::byte samples[kSampledColumns * sizeof(float)];
    for (int64_t i = 0; i < columns; ++i) {
      const int64_t at = k * layout.depth_stride + i * layout.columns / columns * layout.column_stride +
                         layout.taps / 2 * layout.tap_stride;
      std::memcpy(samples + i * size, weights.bytes() + at * size, size == sizeof(float) ? sizeof(float) : 2);
    }
    double values[kSampledColumns];
    widen(weights.dtype(), samples, columns, values);
    for (int64_t i = 0; i < columns; ++i) energies[k] += values[i] * values[i];
  }
  return energies;
}

/// After a rectifier, training leaves channels that are always zero, and their weights decay.
bool may_have_dead_channels(const Value& input) {
  const Node* source = input.producer();
  while (source != nullptr && (source->is("Mul") || source->op_type.ends_with("Pool") || source->is("Concat")))
    source = source->input(0)->producer();
  return source != nullptr &&
         (source->is("Relu") || source->is("Clip") || source->is("HardSwish") || source->is("Swish"));
}

}  // namespace

double estimate_i16_error(const Node& node, const MatrixLayout& layout) {
  const std::vector<double> energies = channel_energies(node.input(1)->fact.value, layout);
  if (!std::ranges::all_of(energies, [](double energy) { return std::isfinite(energy); })) return INFINITY;
  std::vector<double> sorted = energies;
  std::ranges::nth_element(sorted, sorted.begin() + std::ssize(sorted) / 2);
  const double usual = sorted[sorted.size() / 2];
  const double floor = may_have_dead_channels(*node.input(0)) ? usual : 0;

  // Every channel is taken to matter alike, so that its inputs are as large as its weights are small.
  const Runs runs(Arithmetic::kScaledI16Pairs, layout.depth);
  double noise = 0;
  double channels = 0;
  for (int64_t first = 0; first < layout.depth; first += 2 * runs.words) {
    double of_weights = 0;
    double of_inputs = 0;
    for (int64_t k = first; k < std::min(first + 2 * runs.words, layout.depth); ++k) {
      if (energies[k] <= usual * kUnused * kUnused) continue;
      of_weights += energies[k];
      of_inputs += 1 / std::max(energies[k], floor);
      ++channels;
    }
    noise += of_weights * of_inputs;
  }
  return channels > 0 ? kRounding * std::sqrt(noise / channels) : 0;
}

}  // namespace strop::cpu
