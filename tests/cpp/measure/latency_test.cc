#include "measure/latency.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace strop {
namespace {

/// From `count` down to 1.
Latency of_countdown(int count) {
  std::vector<double> seconds(count);
  for (int i = 0; i < count; ++i) seconds[i] = count - i;
  return summarize_latency(seconds);
}

TEST(Latency, TakesPercentilesByNearestRank) {
  const Latency latency = of_countdown(1001);
  EXPECT_EQ(latency.runs, 1001);
  EXPECT_EQ(latency.min, 1);
  EXPECT_EQ(latency.max, 1001);
  EXPECT_EQ(latency.mean, 501);
  ASSERT_EQ(latency.percentiles.size(), 4);
  EXPECT_EQ(latency.percentiles[0].seconds, 501);
  EXPECT_EQ(latency.percentiles[1].seconds, 901);
  EXPECT_EQ(latency.percentiles[2].seconds, 951);
  EXPECT_EQ(latency.percentiles[3].seconds, 991);
}

TEST(Latency, GivesAPercentileOnlyWithFiveSamplesAboveIt) {
  const int needed[] = {10, 50, 100, 500};
  for (size_t i = 0; i < std::size(needed); ++i) {
    EXPECT_FALSE(of_countdown(needed[i] - 1).percentiles[i].seconds);
    EXPECT_EQ(of_countdown(needed[i]).percentiles[i].seconds, needed[i] - 5);
  }
}

TEST(Latency, IntervalsCoverTheTruthEvenWhenNeighboursAreAlike) {
  constexpr int kTrials = 200;
  for (const double likeness : {0.0, 0.9}) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    const double truths[] = {10, 10, 11.2816};  // The mean, P50 and P90.
    int covered[3] = {};
    for (int trial = 0; trial < kTrials; ++trial) {
      std::vector<double> seconds(2000);
      double state = normal(random);
      for (double& time : seconds) {
        state = likeness * state + std::sqrt(1 - likeness * likeness) * normal(random);
        time = 10 + state;
      }
      const Latency latency = summarize_latency(seconds);
      const Bounds found[] = {*latency.mean_interval, *latency.percentiles[0].interval,
                              *latency.percentiles[1].interval};
      for (int i = 0; i < 3; ++i) covered[i] += found[i].low <= truths[i] && truths[i] <= found[i].high;
    }
    for (const int count : covered) EXPECT_GE(count, 0.9 * kTrials) << likeness;
  }
}

}  // namespace
}  // namespace strop
