#pragma once

#include "runtime/backend.h"

namespace strop {

struct Placement {
  /// Null where the region is one node that runs by itself, with its reference kernel.
  Backend* backend;
  Region region;
};

/// Gives each node to the first of `backends` that takes it, and groups neighbours into regions. A region also ends
/// where a shape depends on data that it computes.
std::vector<Placement> partition(const Graph& graph, std::span<Backend* const> backends);

}  // namespace strop
