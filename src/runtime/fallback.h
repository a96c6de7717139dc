#pragma once

#include "runtime/partition.h"

namespace strop {

/// Says which nodes `backend` leaves to the CPU and why, if any, in bodies too. Unless that is `allowed`, it fails.
void announce_fallback(std::span<const Placement> placements, const Backend& backend, bool allowed);

/// Compiles a region on `backend`. If that fails on the host, `backend` becomes the next of `backends` that takes every
/// node, and the reason goes to `failure`, or is logged as a warning. Any other failure is thrown.
std::unique_ptr<Program> compile_region(const Region& region, Backend*& backend, std::span<Backend* const> backends,
                                        std::string* failure = nullptr);

}  // namespace strop
