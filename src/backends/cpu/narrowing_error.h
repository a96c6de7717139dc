#pragma once

#include "backends/cpu/gemm.h"
#include "graph/graph.h"

namespace strop::cpu {

/// The relative error that `i16` is expected to give a product, from its constant weights alone, which lie as `layout`
/// says. Values that share a scale lose the bits by which they are smaller than their largest neighbour, so the error
/// grows with how unevenly the input channels are weighted.
double estimate_i16_error(const Node& node, const MatrixLayout& layout);

}  // namespace strop::cpu
