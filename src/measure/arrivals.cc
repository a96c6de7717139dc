#include "measure/arrivals.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <random>
#include <thread>

#include "base/cancel.h"
#include "base/log.h"

namespace strop {
namespace {

constexpr double kMostRequests = 1e6;
// The search ends when the rate is known this closely, or when not even this share of the capacity holds.
constexpr double kResolution = 0.05;
constexpr double kLowestLoad = 1.0 / 16;

void wait_until(int64_t due_ns) {
  // A sleep overshoots, which would count against the model, so the end is polled.
  constexpr int64_t kPolledNs = 200'000;
  constexpr int64_t kLongestSleepNs = 100'000'000;
  do {
    check_cancelled();
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(due_ns - kPolledNs - now_ns(), kLongestSleepNs)));
  } while (now_ns() < due_ns);
}

}  // namespace

RateTrial try_rate(std::span<const Stream> streams, double rate, size_t requests, double p99_bound, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::exponential_distribution<double> gap(rate);
  std::vector<int64_t> due_ns(requests);
  double offset = 0;
  for (int64_t& due : due_ns) due = static_cast<int64_t>((offset += gap(random)) * 1e9);

  const size_t late_allowed = requests / 100;
  std::vector<double> seconds(requests);
  std::atomic<size_t> next = 0;
  std::atomic<size_t> late = 0;
  std::atomic<int64_t> start_ns = 0;
  std::atomic<size_t> ready = 0;
  in_parallel(streams.size(), [&](size_t stream) {
    // The clock starts once every thread has.
    if (++ready == streams.size()) start_ns = now_ns();
    for (; start_ns == 0; std::this_thread::yield()) check_cancelled();
    for (size_t request = 0; late <= late_allowed && (request = next++) < requests;) {
      wait_until(start_ns + due_ns[request]);
      streams[stream](1, 0);
      seconds[request] = seconds_since(start_ns + due_ns[request]);
      if (seconds[request] > p99_bound) ++late;
    }
  });
  seconds.resize(std::min<size_t>(next, requests));
  return {.rate = rate,
          .requests = seconds.size(),
          .p99_seconds = summarize_latency(seconds).percentiles.back().seconds,
          .held = late <= late_allowed};
}

RateSearch find_highest_rate(std::span<const Stream> streams, double capacity, double p99_bound, double seconds,
                             uint64_t seed) {
  RateSearch search{.p99_bound_seconds = p99_bound, .streams = streams.size()};
  for (double low = 0, high = capacity; high - low > kResolution * high && high > kLowestLoad * capacity;) {
    const double rate = (low + high) / 2;
    const size_t requests = std::max(samples_needed(99), static_cast<size_t>(std::min(rate * seconds, kMostRequests)));
    log(LogLevel::kInfo, "sending {} requests at {:.1f} a second", requests, rate);
    const bool held = search.trials.emplace_back(try_rate(streams, rate, requests, p99_bound, seed)).held;
    (held ? low : high) = rate;
    if (held) search.rate = rate;
  }
  return search;
}

}  // namespace strop
