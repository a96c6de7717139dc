#pragma once

#include "backends/cuda/run/device.h"

namespace strop::cuda {

/// Leaves each step with one candidate: the fastest of those that agree with the first, as measured now or earlier.
/// `STROP_CUDA_TUNE=0` keeps the first ones, and `STROP_CUDA_TUNE=again` ignores what earlier sessions measured.
void tune(Device& device, Schedule& schedule);
/// `STROP_CUDA_TUNE=all` is `again` with every option, however unpromising.
bool tries_spare_options();

}  // namespace strop::cuda
