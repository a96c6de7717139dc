#include "rewrite/rules/rules.h"

namespace strop {

const Rules& standard_rules() {
  static const Rules all = [] {
    Rules rules;
    for (const auto add : {add_folding, add_quantized, add_branches, add_no_ops, add_shapes, add_elementwise,
                           add_activations, add_normalization, add_attention, add_affine, add_padding, add_layout,
                           add_sinking, add_slicing, add_splitting, add_matrix}) {
      add(rules);
    }
    return rules;
  }();
  return all;
}

}  // namespace strop
