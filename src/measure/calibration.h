#pragma once

#include "measure/streams.h"

namespace strop {

// Fixed work that shows how fast the machine is at the moment. It uses none of the engine's kernels, so that a change
// in them is not taken for one in the machine. Saved results hold these times: changing the work needs a new version
// of the report.
//
// A run repeats a small unit on `threads` threads for `run_seconds`, and gives the time of one unit. Runs as long as
// the model's are interrupted as often as the model's.

/// Arithmetic on data in the nearest cache.
Stream compute_calibration(int threads, double run_seconds);
/// Reading from beyond a core's own caches.
Stream memory_calibration(int threads, double run_seconds);

}  // namespace strop
