#include "verify/difference.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/tensors.h"
#include "verify/noise.h"

namespace strop {
namespace {

Tensor floats(std::vector<double> values, DType dtype = DType::kF64) {
  return Tensor::from_doubles(dtype, {std::ssize(values)}, values);
}

double error(std::vector<double> actual, std::vector<double> expected) {
  return measure_difference(floats(std::move(actual)), floats(std::move(expected))).error;
}

TEST(Difference, IsRelativeToTheOutputsScale) {
  EXPECT_DOUBLE_EQ(error({8, 0.5}, {8, 0}), 0.0625);
  EXPECT_DOUBLE_EQ(error({8e-9, 0.5e-9}, {8e-9, 0}), 0.0625);
  EXPECT_DOUBLE_EQ(error({0, 0.5}, {0, 0}), 0.5);
}

TEST(Difference, IsNotHiddenByAMask) {
  EXPECT_DOUBLE_EQ(error({-3e38, 1.5}, {-3e38, 1}), 0.5);
  EXPECT_DOUBLE_EQ(error({-2e9, 1}, {-1e9, 1}), 1);
}

TEST(Difference, MatchesNanAndInfinityOnlyWithThemselves) {
  EXPECT_EQ(error({NAN, INFINITY, 1}, {NAN, INFINITY, 1}), 0);
  EXPECT_TRUE(std::isinf(error({NAN}, {1})));
  EXPECT_TRUE(std::isinf(error({1}, {NAN})));
  EXPECT_TRUE(std::isinf(error({-INFINITY}, {INFINITY})));
  EXPECT_TRUE(std::isinf(error({1e300}, {INFINITY})));
  EXPECT_TRUE(measure_difference(floats({NAN}), floats({NAN})).vacuous);
  EXPECT_FALSE(measure_difference(floats({NAN, 1}), floats({NAN, 1})).vacuous);
}

TEST(Difference, CountsIntegersThatDifferByAnyAmount) {
  const int64_t large = int64_t{1} << 60;
  EXPECT_EQ(measure_difference(Tensor::vector(Ints{large, 1}), Tensor::vector(Ints{large + 1, 1})).error, 0.5);
}

TEST(Difference, RefusesAnotherTypeOrShape) {
  EXPECT_EQ(measure_difference(floats({1}, DType::kF32), floats({1})).cause, "it is float32[1], not float64[1]");
  EXPECT_TRUE(std::isinf(measure_difference(floats({1}).reshaped({1, 1}), floats({1})).error));
}

TEST(Difference, LooksInsideSequences) {
  const auto sequence = [](std::vector<Tensor> items) { return Tensor::sequence(DType::kF64, std::move(items)); };
  EXPECT_EQ(measure_difference(sequence({floats({1}), floats({3})}), sequence({floats({1}), floats({2})})).error, 0.5);
  EXPECT_TRUE(std::isinf(measure_difference(sequence({}), sequence({floats({1})})).error));
}

TEST(Jitter, MovesFloatsByOneStepAndKeepsExactOnes) {
  Random random(0);
  const Tensor values = testing::random_tensor({1000}, 1);
  const double moved = measure_difference(jitter(values, random), values).error;
  EXPECT_GT(moved, 0);
  EXPECT_LT(moved, 1.2e-7);
  const Tensor exact = floats({0, 0.5, 117, -3, INFINITY, NAN, 3.4028234663852886e38}, DType::kF32);
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(jitter(exact, random).same_bits(exact));
}

}  // namespace
}  // namespace strop
