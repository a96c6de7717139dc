#include "measure/gate.h"

#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>

namespace strop {
namespace {

constexpr double kLimit = 0.05;
constexpr int kTrials = 400;

using enum GateVerdict;

/// Each round's ratio is off by `noise`, and one in ten by three times as much.
std::map<GateVerdict, int> simulate_interleaved(double slowdown, double noise) {
  std::mt19937 random(1);
  std::normal_distribution<double> error(0, noise);
  std::map<GateVerdict, int> verdicts;
  for (int trial = 0; trial < kTrials; ++trial) {
    const auto add_round = [&](PairedRounds& rounds) {
      rounds.baseline_seconds.push_back(1);
      rounds.ratios.push_back(slowdown * std::exp(error(random) * (random() % 10 == 0 ? 3 : 1)));
    };
    PairedRounds rounds;
    ++verdicts[check_latency(add_round, rounds, kLimit).verdict];
  }
  return verdicts;
}

CalibratedRounds steady_rounds(double model, double compute, double memory) {
  CalibratedRounds rounds;
  for (const double jitter : {1.0, 1.004, 0.997, 1.001, 0.998}) {
    rounds.model.push_back(model * jitter);
    rounds.compute.push_back(compute / jitter);
    rounds.memory.push_back(memory);
  }
  return rounds;
}

GateVerdict against_saved(double model, double compute, double memory) {
  return check_latency(steady_rounds(1, 1, 1), steady_rounds(model, compute, memory), kLimit).verdict;
}

TEST(Statistics, StudentsQuantilesAreTheTables) {
  EXPECT_NEAR(student_t(Confidence::k95, 5), 2.571, 0.005);
  EXPECT_NEAR(student_t(Confidence::k95, 9), 2.262, 0.002);
  EXPECT_NEAR(student_t(Confidence::k99, 5), 4.032, 0.016);
  EXPECT_NEAR(student_t(Confidence::k99, 29), 2.756, 0.002);
}

TEST(Gate, DecidesThroughNoiseOfFourPercentARound) {
  auto unchanged = simulate_interleaved(1, 0.04);
  EXPECT_EQ(unchanged[kFail], 0);
  EXPECT_GE(unchanged[kPass], 0.95 * kTrials);
  EXPECT_LE(simulate_interleaved(1.08, 0.04)[kPass], 0.01 * kTrials);
  EXPECT_GE(simulate_interleaved(1.15, 0.04)[kFail], 0.99 * kTrials);
}

TEST(Gate, RarelyFailsAChangeAtTheLimitThoughItLooksOften) {
  EXPECT_LE(simulate_interleaved(1 + kLimit, 0.04)[kFail], 0.04 * kTrials);
}

TEST(Gate, IsInconclusiveInOverwhelmingNoise) {
  auto unchanged = simulate_interleaved(1, 0.5);
  EXPECT_LE(unchanged[kFail], 0.025 * kTrials);
  EXPECT_GE(unchanged[kInconclusive], 0.8 * kTrials);
}

TEST(Gate, DoesNotTakeDriftForARegressionOrLetItHideOne) {
  EXPECT_EQ(against_saved(1, 1, 1), kPass);
  EXPECT_EQ(against_saved(1.15, 1, 1), kFail);
  EXPECT_EQ(against_saved(1.2, 1.2, 1), kInconclusive);
  EXPECT_EQ(against_saved(1.2, 1, 1.2), kInconclusive);
  EXPECT_EQ(against_saved(1, 0.8, 0.8), kInconclusive);
  EXPECT_EQ(against_saved(1.5, 1.2, 1.2), kFail);
  EXPECT_EQ(against_saved(1, 1.2, 1.2), kPass);
}

TEST(Gate, PassesASteadyModelBesideANoisyCalibration) {
  CalibratedRounds rounds = steady_rounds(1, 1, 1);
  rounds.memory = {1, 1.3, 0.8, 1.1, 0.9};
  EXPECT_EQ(check_latency(rounds, rounds, kLimit).verdict, kPass);
}

TEST(Gate, JudgesMemoryBeyondItsSpread) {
  const Footprint before{.peak_resident_bytes = 100'000'000, .peak_resident_range = {99e6, 101e6}};
  const auto verdict = [&](Bounds range) {
    return check_footprint(before, {.peak_resident_range = range}, false, kLimit).at(0).verdict;
  };
  EXPECT_EQ(verdict({100e6, 103e6}), kPass);
  EXPECT_EQ(verdict({104e6, 108e6}), kInconclusive);
  EXPECT_EQ(verdict({107e6, 108e6}), kFail);
  EXPECT_TRUE(check_footprint({}, {}, false, kLimit).empty());
}

TEST(Gate, BlamesWhatGrewEvenIfTheProfilesRanAtDifferentSpeeds) {
  const auto grown =
      find_growth({{"Conv", 8}, {"Add", 2}}, {{"Conv", 16}, {"Add", 4}, {"Erf", 4}}, {.baseline = 1, .candidate = 1.2});
  ASSERT_EQ(grown.size(), 1);
  EXPECT_EQ(grown[0].name, "Erf");
  EXPECT_NEAR(grown[0].candidate_seconds, 0.2, 1e-12);
}

}  // namespace
}  // namespace strop
