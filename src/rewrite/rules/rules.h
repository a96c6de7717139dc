#pragma once

#include <vector>

#include "rewrite/rule.h"

namespace strop {

using Rules = std::vector<Rule>;

/// Every rule, in the order in which they are tried at a node.
const Rules& standard_rules();

// Each adds the rules of the file of its name.
void add_folding(Rules& rules);
void add_quantized(Rules& rules);
void add_branches(Rules& rules);
void add_no_ops(Rules& rules);
void add_shapes(Rules& rules);
void add_elementwise(Rules& rules);
void add_activations(Rules& rules);
void add_normalization(Rules& rules);
void add_attention(Rules& rules);
void add_affine(Rules& rules);
void add_padding(Rules& rules);
void add_layout(Rules& rules);
void add_sinking(Rules& rules);
void add_slicing(Rules& rules);
void add_splitting(Rules& rules);
void add_matrix(Rules& rules);

/// The operators that keep the elements in order, and change only the shape.
inline const std::vector<std::string_view> kReshapingTypes = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"};

}  // namespace strop
