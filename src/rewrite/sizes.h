#pragma once

#include <optional>

#include "rewrite/patch.h"

namespace strop {

// Building shapes and reshapes from symbolic facts, in few nodes. Each function returns null where it cannot.

/// `a / b`, if that is provably whole.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b);

/// A product of sizes that cannot be zero in a run that gets past `node`: those beside the -1 of a Reshape.
Dim nonzero_sizes(const Node& node);

/// An int64 vector with these elements, made from what the scope has and from the shapes of graph inputs and `nearby`.
Value* build_sizes(Patch& p, const Dims& elements, Value* nearby = nullptr);

/// `x` in the shape `dims`, by one node at most. A -1 stands beside a size that may be zero only if `nonzero` has it.
Value* reshape_in_one_node(Patch& p, Value* x, const Dims& dims, const Dim& nonzero = 1);
/// Likewise, but where it must it computes the target.
Value* reshape_to(Patch& p, Value* x, const Dims& dims, const Dim& nonzero = 1);

}  // namespace strop
