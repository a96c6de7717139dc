#pragma once

#include "graph/model.h"
#include "verify/random.h"

namespace strop {

// A model's rounding noise is how far its outputs move when its numbers move by as much as rounding would.

/// Moves each float to one of its two neighbours, or leaves it. Round numbers such as 3 or 0.5 always stay: they are
/// exact, and may be indices or sizes.
Tensor jitter(const Tensor& tensor, Random& random);

/// Jitters the constants and defaults of a prepared graph, except those that decide a shape.
void jitter_constants(Graph& graph, Random& random);

/// Gives each random operator a seed made from its name in the user's file, so that two versions of a model draw the
/// same numbers. Call it before inference. Returns whether there were any.
bool seed_random_operators(Model& model);

}  // namespace strop
