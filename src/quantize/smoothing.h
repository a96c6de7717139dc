#pragma once

#include <vector>

#include "quantize/histogram.h"
#include "quantize/layers.h"

namespace strop::quant {

/// The extremes and moments of each channel of a tensor.
struct Channels {
  explicit Channels(size_t size) : ranges(size), sums(size), squares(size) {}
  void add(const Tensor& tensor, size_t axis);

  std::vector<Range> ranges;
  std::vector<double> sums;
  std::vector<double> squares;
  /// Of one channel's values.
  double count = 0;
};

/// Divisors for the operand's channels, by which its readers' weights are multiplied. They move range from the
/// activations to the weights, as far as a model of both roundings says is best. Empty where that gains little.
std::vector<float> smoothing_factors(const Operand& operand, const Channels& channels,
                                     const std::vector<Layer>& layers);

}  // namespace strop::quant
