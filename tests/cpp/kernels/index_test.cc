// The arithmetic of indices in generated GPU kernels.

#include "backends/cuda/code/index.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/problem.h"

namespace strop::testing {
namespace {

using cuda::Index;

/// The variables are named `0` and `1`.
int64_t value_of(const Index& index, const Ints& variables) {
  int64_t sum = index.constant();
  for (const auto& [atom, factor] : index.terms()) {
    const bool is_variable = atom->kind == Index::Atom::Kind::kVariable;
    const int64_t operand = is_variable ? variables[std::stoi(atom->name)] : value_of(atom->dividend, variables);
    EXPECT_GE(operand, 0) << "kernels divide without a sign";
    sum += factor * (atom->kind == Index::Atom::Kind::kRemainder ? operand % atom->divisor : operand / atom->divisor);
  }
  return sum;
}

TEST(Index, SimplifiesWithoutChangingAnyValue) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Dice dice(seed);
    const Shape counts = dice.shape(2, 40);
    const Ints variables = {dice.between(0, counts[0] - 1), dice.between(0, counts[1] - 1)};
    std::vector<std::pair<Index, int64_t>> made = {{Index::variable("0", counts[0]), variables[0]},
                                                   {Index::variable("1", counts[1]), variables[1]}};
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = made.back();
      const auto [b, y] = made[dice.between(0, std::ssize(made) - 1)];
      const int64_t factor = dice.one_of({-8, -1, 1, 2, 3, 4, 8, 12}), shift = dice.between(-9, 9);
      const int64_t divisor = dice.one_of({1, 2, 3, 4, 6, 8, 24, 64});
      const int64_t whole = x * factor + y + shift;
      const auto quotient = static_cast<int64_t>(std::floor(static_cast<double>(whole) / static_cast<double>(divisor)));
      const auto parts = (a * factor + b + shift).divide(divisor);
      made.insert(made.end(), {{parts.first, quotient}, {parts.second, whole - quotient * divisor}});
      if (dice.one_in(2)) std::swap(made.back(), made[made.size() - 2]);
    }
    for (const auto& [index, value] : made) {
      ASSERT_EQ(value_of(index, variables), value) << "seed " << seed;
      ASSERT_TRUE(index.min() <= value && value <= index.max()) << "seed " << seed;
    }
  }
}

TEST(Index, APositionGivesItsOffsetBack) {
  const Shape shape = {3, 7, 5, 16};
  const Index flat = Index::variable("0", element_count(shape) / 4) * 4 + 3;
  EXPECT_EQ(cuda::offset_at(cuda::position_of(flat, shape), dense_strides(shape)), flat);
  EXPECT_EQ(cuda::position_of(flat, shape)[3] - cuda::position_of(flat - 1, shape)[3], 1);
}

}  // namespace
}  // namespace strop::testing
