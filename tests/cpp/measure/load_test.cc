// Warm-up, streams, arrivals and warnings, on made-up models and machines.

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "measure/arrivals.h"
#include "measure/machine.h"

namespace strop {
namespace {

/// Claims that run `n` took `time_of(n)`, without taking any time.
Stream scripted(std::function<double(int)> time_of) {
  return [time_of, run = 0](size_t runs, double seconds) mutable {
    Timing timing;
    for (double spent = 0; timing.seconds.size() < runs || spent < seconds;) {
      spent += timing.seconds.emplace_back(time_of(run++));
    }
    return timing;
  };
}

TEST(WarmUp, LastsUntilTimesSettle) {
  const WarmUp steady = warm_up(scripted([](int) { return 1e-3; }), 0.1);
  EXPECT_TRUE(steady.settled);
  EXPECT_LE(steady.runs, 120);

  const WarmUp slow = warm_up(scripted([](int run) { return 1e-3 + 1e-5 * std::max(0, 200 - run); }), 0.1);
  EXPECT_TRUE(slow.settled);
  EXPECT_GE(slow.runs, 200);

  EXPECT_FALSE(warm_up(scripted([](int run) { return 1e3 * std::pow(0.9, run); }), 0.1).settled);
  EXPECT_EQ(warm_up(scripted([](int) { return 1; }), 0).runs, 0);
}

TEST(Streams, ShareAnExactNumberOfRuns) {
  const std::vector<Stream> streams(3, scripted([](int) { return 0.01; }));
  for (const int runs : {1, 2, 100}) EXPECT_EQ(measure_throughput(streams, {.runs = runs}).latency.runs, runs);
}

TEST(Streams, PassOnAnError) {
  const Stream streams[] = {scripted([](int) { return 0.01; }), scripted([](int) -> double { fail("broken"); })};
  EXPECT_THROW(measure_throughput(streams, {.runs = 10}), Error);
}

TEST(Arrivals, CountTheTimeInTheQueue) {
  // A run takes 1 ms and requests come ten times as fast, so only waiting can break a bound of 20 ms.
  const Stream stream = [](size_t, double) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return Timing{{1e-3}};
  };
  const RateTrial trial = try_rate({&stream, 1}, 10'000, 500, {.p99_bound_seconds = 0.02});
  EXPECT_FALSE(trial.held);
  EXPECT_LT(trial.requests, 100);
  EXPECT_FALSE(trial.p99_seconds);
}

TEST(Arrivals, AreSpreadOverTime) {
  const Stream stream = scripted([](int) { return 1e-6; });
  const int64_t start = now_ns();
  EXPECT_TRUE(try_rate({&stream, 1}, 10'000, 500, {.p99_bound_seconds = 100}).held);
  EXPECT_GT(seconds_since(start), 0.04);
}

TEST(Machine, WarnsOfEachDisturbance) {
  const auto kind = [](const Machine& machine, const Activity& after) {
    std::string kinds;
    for (const Warning& warning : machine_warnings(machine, {}, after, 2)) kinds += warning.kind;
    return kinds;
  };
  EXPECT_EQ(kind({.governor = "performance"}, {.wall_seconds = 2, .busy_seconds = 2.1}), "");
  EXPECT_EQ(kind({.governor = "powersave"}, {.wall_seconds = 2}), "frequency_scaling");
  EXPECT_EQ(kind({}, {.wall_seconds = 2, .busy_seconds = 4}), "other_load");
  EXPECT_EQ(kind({}, {.wall_seconds = 2, .stolen_seconds = 0.5}), "stolen_time");
  EXPECT_EQ(kind({}, {.wall_seconds = 2, .throttled_periods = 3}), "throttling");
}

}  // namespace
}  // namespace strop
