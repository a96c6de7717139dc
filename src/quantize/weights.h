#pragma once

#include <span>
#include <vector>

#include "quantize/layers.h"

namespace strop::quant {

/// Symmetric int8 weights, with one scale for each output.
struct ByteWeights {
  /// In the filters' order.
  Tensor codes;
  std::vector<float> scales;
  /// What rounding adds to each output where the inputs have their means.
  std::vector<float> drift;
};

/// `largest_code` is at most 127. No scale is below its entry in `least_scales`. That list and `means` may be empty.
ByteWeights round_to_bytes(Filters filters, int largest_code, std::span<const float> least_scales,
                           std::span<const float> means);

/// uint4 weights in the filters' order, with a scale and a zero point for each block of a row.
struct BlockWeights {
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
};

BlockWeights round_to_blocks(Filters filters, int64_t block_size);

}  // namespace strop::quant
