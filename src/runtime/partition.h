#pragma once

#include <unordered_map>

#include "runtime/assignment.h"

namespace strop {

/// Where a value's elements are read. It is nowhere if only its shape is, or if control flow just hands it on.
struct Need {
  bool on_host = false;
  /// How many plans of a device read it. One in a loop counts twice.
  int device_reads = 0;

  Need& operator+=(const Need& other);
};

struct Placement {
  struct Body {
    const Graph* graph;
    std::vector<Placement> placements;
  };

  /// Null where the region is one node that runs by itself, with its reference kernel.
  Backend* backend;
  Region region;
  /// One for each of the region's inputs.
  std::vector<Need> needs;
  /// The nodes whose work the first back end leaves to others.
  std::vector<Assignment> fallbacks;
  std::vector<Body> bodies;
};

/// Gives each node to the first of `backends` that takes it, and groups neighbours into regions. A region also ends
/// where a shape depends on data that it computes. If the first is a device, nodes are arranged to spare copies, and
/// with `may_fall_back` some that it takes may go to the host for that.
std::vector<Placement> partition(const Graph& graph, std::span<Backend* const> backends, bool may_fall_back = true);

/// What all of a graph's regions need of each value, and what its owner needs of its outputs.
std::unordered_map<const Value*, Need> total_needs(const Graph& graph, std::span<const Placement> placements);

/// Such as `Conv node 'stem' and 2 more`.
std::string describe(const Region& region);

}  // namespace strop
