#pragma once

#include <vector>

#include "quantize/channels.h"
#include "quantize/layers.h"

namespace strop::quant {

/// Divisors for the operand's channels, by which its readers' weights are multiplied. They move range from the
/// activations to the weights, as far as a model of both roundings says is best. Empty where that gains little.
std::vector<float> smoothing_factors(const Operand& operand, const Channels& channels,
                                     const std::vector<Layer>& layers);

}  // namespace strop::quant
