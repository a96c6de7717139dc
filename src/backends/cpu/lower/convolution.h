#pragma once

#include "backends/cpu/lower/product.h"

namespace strop::cpu {

/// One convolution at known sizes. `x` is channels-last, with evenly spaced pixels.
struct Convolution {
  View x;
  Window window;
  int64_t outputs;
  std::optional<Address> bias;
};

/// `weights` are `[channels, 1, kernel...]`, with one or two spatial axes.
void lower_depthwise(Planner& planner, const Convolution& conv, const View& weights);

/// Lowers a convolution without groups by Winograd's method, if it applies and is expected to be faster. `packed` are
/// the weights for the direct method.
bool lower_winograd(Planner& planner, const Convolution& conv, Weights& weights, const float* packed);

}  // namespace strop::cpu
