#include "measure/arrivals.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <mutex>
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

void wait_until(int64_t due_ns, bool polled) {
  // A sleep overshoots, which would count against the model, so the end is polled.
  const int64_t polled_ns = polled ? 200'000 : 0;
  constexpr int64_t kLongestSleepNs = 100'000'000;
  do {
    check_cancelled();
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(due_ns - polled_ns - now_ns(), kLongestSleepNs)));
  } while (now_ns() < due_ns);
}

size_t requests_in(double seconds, double rate) { return static_cast<size_t>(std::min(rate * seconds, kMostRequests)); }

bool add_trial(RateSearch& search, std::span<const Stream> streams, double rate, size_t requests,
               const Arrivals& arrivals) {
  log(LogLevel::kInfo, "sending {} requests at {:.1f} a second", requests, rate);
  const bool held = search.trials.emplace_back(try_rate(streams, rate, requests, arrivals)).held;
  if (held) search.rate = std::max(rate, search.rate.value_or(0));
  return held;
}

}  // namespace

RateTrial try_rate(std::span<const Stream> streams, double rate, size_t requests, const Arrivals& arrivals) {
  std::mt19937_64 random(arrivals.seed);
  std::exponential_distribution<double> gap(rate);
  std::vector<int64_t> due_ns(requests);
  double offset = 0;
  for (int64_t& due : due_ns) due = static_cast<int64_t>((offset += gap(random)) * 1e9);

  RateTrial trial{.rate = rate};
  std::mutex losses_mutex;
  const size_t late_allowed = requests / 100;
  std::vector<double> seconds(requests, NAN);
  std::atomic<size_t> next = 0;
  std::atomic<size_t> late = 0;
  std::atomic<bool> broken = false;
  std::atomic<int64_t> start_ns = 0;
  std::atomic<size_t> ready = 0;
  in_parallel(streams.size(), [&](size_t stream) {
    // The clock starts once every thread has.
    if (++ready == streams.size()) start_ns = now_ns();
    for (; start_ns == 0; std::this_thread::yield()) check_cancelled();
    for (size_t request = 0; !broken && (request = next++) < requests;) {
      const int64_t due = start_ns + due_ns[request];
      const double queued = std::max(0.0, seconds_since(due));
      wait_until(due, !arrivals.remote);
      const Runs run = streams[stream](1, 0);
      if (run.losses.count() > 0) {
        const std::scoped_lock lock(losses_mutex);
        trial.losses.add(run.losses);
        if (std::isfinite(arrivals.p99_bound_seconds)) broken = true;
        continue;
      }
      seconds[request] = arrivals.remote ? queued + run.seconds.front() : seconds_since(due);
      if (seconds[request] > arrivals.p99_bound_seconds && ++late > late_allowed) broken = true;
    }
  });
  trial.requests = std::min<size_t>(next, requests);
  trial.held = !broken && trial.losses.count() == 0;
  std::erase_if(seconds, [](double time) { return std::isnan(time); });
  if (seconds.empty()) return trial;
  const Latency latency = summarize_latency(std::move(seconds));
  trial.p50_seconds = latency.percentiles.front().seconds;
  trial.p99_seconds = latency.percentiles.back().seconds;
  return trial;
}

RateSearch try_rates(std::span<const Stream> streams, std::span<const double> rates, const Schedule& schedule,
                     const Arrivals& arrivals) {
  RateSearch search{.p99_bound_seconds = arrivals.p99_bound_seconds, .streams = streams.size()};
  const size_t fewest = samples_needed(std::isfinite(arrivals.p99_bound_seconds) ? 99 : 50);
  for (const double rate : rates) {
    const size_t requests = schedule.runs > 0 ? schedule.runs : std::max(fewest, requests_in(schedule.seconds, rate));
    add_trial(search, streams, rate, requests, arrivals);
  }
  return search;
}

RateSearch find_highest_rate(std::span<const Stream> streams, double capacity, double seconds,
                             const Arrivals& arrivals) {
  RateSearch search{.p99_bound_seconds = arrivals.p99_bound_seconds, .streams = streams.size()};
  for (double low = 0, high = capacity; high - low > kResolution * high && high > kLowestLoad * capacity;) {
    const double rate = (low + high) / 2;
    const size_t requests = std::max(samples_needed(99), requests_in(seconds, rate));
    (add_trial(search, streams, rate, requests, arrivals) ? low : high) = rate;
  }
  return search;
}

}  // namespace strop
