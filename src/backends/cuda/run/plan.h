#pragma once

#include "backends/cuda/run/device.h"
#include "runtime/backend.h"

namespace strop::cuda {

/// Loads the kernels and constants of a schedule whose steps have one candidate each, and lays out the arena.
std::unique_ptr<Plan> make_plan(Device& device, Schedule schedule);

}  // namespace strop::cuda
