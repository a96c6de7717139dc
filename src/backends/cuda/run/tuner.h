#pragma once

#include "backends/cuda/run/device.h"

namespace strop::cuda {

/// Leaves each step with one candidate.
inline void tune(Device& /*device*/, Schedule& schedule) {
  for (Step& step : schedule.steps) step.candidates.resize(1);
}

}  // namespace strop::cuda
