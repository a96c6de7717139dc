#include "measure/latency.h"

#include <gtest/gtest.h>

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

}  // namespace
}  // namespace strop
