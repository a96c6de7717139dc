#pragma once

#include "backends/cuda/schedule.h"

namespace strop::cuda {

/// The arena starts with the counters.
inline constexpr size_t kCounterBytes = kCounters * sizeof(int32_t);

/// Where the buffers lie that each step's first candidate uses.
struct Layout {
  /// For each buffer: its offset in the arena, if it is a temporary.
  std::vector<size_t> offsets;
  size_t arena_bytes = 0;
  std::vector<uint32_t> constants;
  std::vector<uint32_t> faults;
  /// For each step, the temporaries whose life starts with it.
  std::vector<std::vector<BufferInfo>> born;
};

Layout lay_out_schedule(const Schedule& schedule);

}  // namespace strop::cuda
