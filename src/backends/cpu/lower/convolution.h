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

inline bool is_supported(const Shape& weights, int64_t groups) {
  return weights.size() > 2 && weights.size() <= 2 + kMaxSpatialAxes && groups > 0 && weights[0] % groups == 0;
}

inline bool is_depthwise(const Shape& weights, int64_t groups) {
  // With more outputs for each input channel than this, a group fills enough of a vector to be a product.
  constexpr int64_t kMostCopies = 4;
  return weights[1] == 1 && groups > 1 && weights[0] / groups <= kMostCopies && weights.size() <= 4;
}

inline int64_t taps_of(const Shape& weights) { return element_count(std::span(weights).subspan(2)); }

bool is_pointwise(const Convolution& conv);

/// For row-major `[outputs, channels, taps]`.
Matrices matrices_of(int64_t outputs, int64_t channels, int64_t taps, int64_t groups);

/// The products of the direct method. `conv.x` may still have any layout. `padding` stands for a pixel outside the
/// image, if zeros do not: it is one word, repeated for a tap with its channels and for a row of taps.
Products direct_products(Planner& planner, Convolution conv, int64_t groups, RightOperand weights,
                         const std::optional<View>& padding = {});

/// A depthwise convolution's input, channels-last, with each channel repeated for every output that reads it.
View one_channel_each(Planner& planner, const Convolution& conv);

/// `weights` are `[channels, 1, kernel...]`, with one or two spatial axes.
void lower_depthwise(Planner& planner, const Convolution& conv, const View& weights);
/// Likewise, where input 0 is a product that is not in the plan yet: the two then run strip by strip, and what is
/// between them stays in cache. `conv.x` is not used. Returns false if the input is anything else.
bool lower_expanding_depthwise(Planner& planner, Convolution conv, const View& weights);

/// Lowers a pointwise convolution of what `lower_expanding_depthwise` has made, so that it takes each strip while that
/// is in cache. `conv.x` is not used. Returns false if the input is anything else, or too small to gain.
bool lower_projection(Planner& planner, const Convolution& conv, const RightOperand& weights);

/// Lowers a plain 3x3 convolution by Winograd's method, if that is expected to beat the direct one in the arithmetic
/// `direct`. `packed` are the f32 weights for the direct method.
bool lower_winograd(Planner& planner, const Convolution& conv, Weights& weights, const float* packed,
                    Arithmetic direct);

}  // namespace strop::cpu
