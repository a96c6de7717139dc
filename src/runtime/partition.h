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

/// Compiles a region on `backend`. If that fails, `backend` becomes the next of `backends` that takes every node, and
/// the reason goes to `failure`, or is logged as a warning. The last one's failure is thrown.
std::unique_ptr<Program> compile_region(const Region& region, Backend*& backend, std::span<Backend* const> backends,
                                        std::string* failure = nullptr);

/// Says how many nodes `backend` leaves to others, if any. Unless that is `allowed`, it fails.
void announce_fallback(const Graph& graph, const Backend& backend, bool allowed);

/// The inputs whose elements decide the shape of one of the node's outputs.
std::vector<const Value*> sizing_operands(const Node& node);

/// Such as `Conv node 'stem' and 2 more`.
std::string describe(const Region& region);

}  // namespace strop
