#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "measure/streams.h"

namespace strop {

struct RateTrial {
  /// Requests a second.
  double rate = 0;
  /// A trial stops as soon as it cannot hold.
  size_t requests = 0;
  /// From arrival to result. Absent if the trial stopped too early to say.
  std::optional<double> p99_seconds;
  bool held = false;
};

struct RateSearch {
  double p99_bound_seconds = 0;
  size_t streams = 0;
  /// The highest rate that held.
  std::optional<double> rate;
  std::vector<RateTrial> trials;
};

/// Sends `requests` with Poisson arrivals into one queue that the streams serve. A request's time starts when it was
/// due, whether or not a stream was free.
RateTrial try_rate(std::span<const Stream> streams, double rate, size_t requests, double p99_bound, uint64_t seed);

/// Bisects below `capacity`, the streams' throughput back to back. Each trial lasts about `seconds`, or as long as a
/// P99 needs.
RateSearch find_highest_rate(std::span<const Stream> streams, double capacity, double p99_bound, double seconds,
                             uint64_t seed);

}  // namespace strop
