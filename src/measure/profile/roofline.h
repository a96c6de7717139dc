#pragma once

#include "base/trace.h"

namespace strop {

/// The most that some threads of this machine can do together.
struct Roofline {
  double flops_per_second = 0;
  /// From main memory, and from each core's own cache.
  double bytes_per_second = 0;
  double cache_bytes_per_second = 0;

  /// Whether the arithmetic takes longer than fetching the operands from main memory.
  bool is_compute_bound(const Cost& cost) const;
  /// The longer of those two times.
  double least_seconds(const Cost& cost) const;
};

/// Takes about a quarter of a second.
Roofline measure_roofline(int threads);

}  // namespace strop
