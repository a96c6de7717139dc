#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "measure/streams.h"

namespace strop {

/// What holds for every trial of a rate.
struct Arrivals {
  double p99_bound_seconds = std::numeric_limits<double>::infinity();
  uint64_t seed = 0;
  /// The streams call a server, which may need the cores. So they do not poll the clock, and their own delay in waking
  /// and in checking an answer is left out.
  bool remote = false;
};

struct RateTrial {
  /// Requests a second.
  double rate = 0;
  /// A trial stops as soon as it cannot hold.
  size_t requests = 0;
  /// From arrival to result, of the requests that got one. Absent if they are too few to say.
  std::optional<double> p50_seconds;
  std::optional<double> p99_seconds;
  Losses losses;
  /// P99 was within the bound, and no request was lost.
  bool held = false;
};

struct RateSearch {
  /// Infinite if there is none.
  double p99_bound_seconds = 0;
  size_t streams = 0;
  /// The highest rate that held.
  std::optional<double> rate;
  std::vector<RateTrial> trials;
};

/// Sends `requests` with Poisson arrivals into one queue that the streams serve. A request's time starts when it was
/// due, whether or not a stream was free. Without a bound, all of them are sent.
RateTrial try_rate(std::span<const Stream> streams, double rate, size_t requests, const Arrivals& arrivals);

/// One trial of each rate, as long as `schedule` asks.
RateSearch try_rates(std::span<const Stream> streams, std::span<const double> rates, const Schedule& schedule,
                     const Arrivals& arrivals);

/// Bisects below `capacity`, the streams' throughput back to back. Each trial lasts about `seconds`, or as long as a
/// P99 needs.
RateSearch find_highest_rate(std::span<const Stream> streams, double capacity, double seconds,
                             const Arrivals& arrivals);

}  // namespace strop
