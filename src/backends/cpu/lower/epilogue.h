#pragma once

#include "backends/cpu/planner.h"

namespace strop::cpu {

// Each takes the node that is being lowered into the epilogue of a product that is not in the plan yet, if there is
// one and it has room. Where they take two positions, the first is the product's among the node's inputs.

bool fuse_activation(Planner& planner, const Function& function);
/// A bias or a residual.
bool fuse_addition(Planner& planner, size_t product, size_t other);
/// From int32 sums to f32.
bool fuse_cast(Planner& planner);
/// A factor for each channel of such sums.
bool fuse_scales(Planner& planner, size_t product, size_t other);
bool fuse_quantization(Planner& planner, const Grid& grid);
bool fuse_dequantization(Planner& planner, const Grid& grid);
bool fuse_lookup(Planner& planner, Address table);

/// The grid of a node that quantises f32 to uint8 or back, if it has one constant and ordinary scale.
std::optional<Grid> grid_of(const Planner& planner, const Node& node);

}  // namespace strop::cpu
