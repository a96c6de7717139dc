#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {

Lowering find_lowering(const Node& node, Weights& weights) {
  for (const auto find :
       {find_movement, find_elementwise, find_convolution, find_matrix_product, find_gather, find_attention,
        find_normalization, find_reduction, find_pooling, find_sampling, find_quantization, find_transposed_convolution,
        find_recurrent, find_scatter, find_predictor, find_integer_product, find_coded_product}) {
    if (Lowering lowering = find(node, weights)) return lowering;
  }
  return {};
}

Lowering first_of(std::initializer_list<Lowering> lowerings) {
  for (const Lowering& lowering : lowerings) {
    if (lowering) return lowering;
  }
  return {};
}

}  // namespace strop::cpu
