#pragma once

#include "graph/model.h"

namespace strop {

/// Moves a model to opset `target` of the default domain, in subgraphs and local functions too, and keeps what every
/// node computes. Fails on a lower opset, and on a node whose meaning the target cannot express.
void raise_opset(Model& model, int target);

}  // namespace strop
