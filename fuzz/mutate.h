#pragma once

#include "graph/model.h"

// Flipped bytes seldom leave a model readable. These changes always do, so the time goes into operators and rules.

namespace strop::fuzz {

/// Changes an attribute, a shape, a type, a value, an edge or the opset. The model must not be inferred.
void mutate(Model& model, unsigned seed);

/// Appends the graph of `donor` to an output of `model`, or gives a node the attributes of one of the donor's.
void cross(Model& model, const Model& donor, unsigned seed);

}  // namespace strop::fuzz
