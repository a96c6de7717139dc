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
/// Likewise, where input 0 is a product that is not in the plan yet: the two then run strip by strip, and what is
/// between them stays in cache. `conv.x` is not used. Returns false if the input is anything else.
bool lower_expanding_depthwise(Planner& planner, Convolution conv, const View& weights);

/// Lowers a plain 3x3 convolution by Winograd's method, if that is expected to beat the direct one in the arithmetic
/// `direct`. `packed` are the f32 weights for the direct method.
bool lower_winograd(Planner& planner, const Convolution& conv, Weights& weights, const float* packed,
                    Arithmetic direct);

}  // namespace strop::cpu
