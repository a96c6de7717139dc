#pragma once

#include "graph/model.h"

namespace strop {

/// Moves a model to opset `target` of the default domain, in subgraphs and local functions too, and keeps what every
/// node computes. Fails on a lower opset, and on a node whose meaning the target cannot express.
void raise_opset(Model& model, int target);

/// The lowest opset that `respell_lower` can reach.
inline constexpr int kLowestOpset = 11;

/// Puts in the place of an inferred node the same operator as the lower opset `target` spells it, and returns that.
/// Fails with the reason, and changes nothing, if it has no such spelling. A node with subgraphs is changed in place,
/// and they are left alone.
Node& respell_lower(Node& node, int target);

/// Declares opset `target`, and an IR version that goes with it. It changes no node.
void import_opset(Model& model, int target);

}  // namespace strop
