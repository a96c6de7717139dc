#pragma once

#include <span>
#include <vector>

#include "ops/builder.h"
#include "quantize/histogram.h"

namespace strop::quant {

/// The extremes and moments of each channel of a tensor, over some samples.
class Channels {
 public:
  explicit Channels(size_t size) : ranges(size), means(size), powers(size), typical_(size), counts_(size) {}

  /// Adds nodes that sum up one sample of `x` over `axes`, so that no large tensor leaves the engine.
  static std::vector<Value*> summarize(Builder& builder, Value* x, const Ints& axes, bool with_moments);
  /// Takes the values of one such summary. A channel that held a NaN or an infinity is passed over.
  void add(std::span<const Tensor> summary);

  /// What each channel may reach on other samples. One that was quiet may only have lacked its feature, so each is
  /// taken to rise as far as the lively ones did.
  std::vector<Range> reach() const;

  std::vector<Range> ranges;
  std::vector<double> means;
  /// The means of the squares.
  std::vector<double> powers;

 private:
  /// The means of the samples' extremes.
  std::vector<Range> typical_;
  std::vector<int> counts_;
};

/// The range of all channels, after each is divided by its factor. `factors` may be empty.
Range joint_range(std::span<const Range> ranges, std::span<const float> factors);

}  // namespace strop::quant
