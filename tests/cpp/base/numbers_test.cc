#include <gtest/gtest.h>

#include <cmath>

#include "base/convert.h"
#include "base/dim.h"
#include "support/problem.h"

namespace strop::testing {
namespace {

const std::string kSymbols = "abc";

/// A symbolic size, and the same formula on plain integers for several values of the symbols.
struct Formula {
  Dim dim;
  Ints values;
};

int64_t floored(int64_t a, int64_t b) {
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Formula random_formula(Dice& dice, const std::vector<Ints>& symbols, int depth) {
  const size_t points = symbols[0].size();
  const auto number = [&](int64_t value) { return Formula{value, Ints(points, value)}; };
  if (depth == 0 || dice.one_in(5)) {
    const int64_t i = dice.between(0, 2);
    return dice.one_in(3) ? number(dice.between(-4, 9)) : Formula{Dim::symbol(kSymbols.substr(i, 1)), symbols[i]};
  }
  Formula x = random_formula(dice, symbols, depth - 1);
  Formula y = random_formula(dice, symbols, depth - 1);
  const auto combine = [&](const Dim& dim, int64_t (*plain)(int64_t, int64_t)) {
    for (size_t i = 0; i < points; ++i) x.values[i] = plain(x.values[i], y.values[i]);
    return Formula{dim, x.values};
  };
  const int64_t kind = dice.between(0, 7);
  if (kind >= 5 && (dice.one_in(2) || std::count(y.values.begin(), y.values.end(), 0) > 0))
    y = number(dice.one_of({1, 2, 2, 3, 4, 8, -2}));
  using I = int64_t;
  switch (kind) {
    case 0:
      return combine(x.dim + y.dim, [](I a, I b) { return a + b; });
    case 1:
      return combine(x.dim - y.dim, [](I a, I b) { return a - b; });
    case 2:
      return combine(x.dim * y.dim, [](I a, I b) { return a * b; });
    case 3:
      return combine(min(x.dim, y.dim), [](I a, I b) { return std::min(a, b); });
    case 4:
      return combine(max(x.dim, y.dim), [](I a, I b) { return std::max(a, b); });
    case 5:
      return combine(floor_div(x.dim, y.dim), floored);
    case 6:
      return combine(floor_mod(x.dim, y.dim), [](I a, I b) { return a - floored(a, b) * b; });
    default:
      return combine(ceil_div(x.dim, y.dim), [](I a, I b) { return -floored(-a, b); });
  }
}

TEST(Dim, AgreesWithPlainIntegersAndKeepsItsBounds) {
  int symbolic_results = 0;
  for (int seed = 0; seed < 10'000; ++seed) {
    Dice dice(seed);
    std::vector<Ints> symbols(kSymbols.size());
    for (Ints& values : symbols) values = {dice.between(0, 1), dice.between(0, 5), dice.between(0, 40)};
    const auto [dim, values] = random_formula(dice, symbols, 3);
    for (size_t i = 0; i < values.size(); ++i) {
      const Dim bound = dim.substitute([&](std::string_view name) { return Dim(symbols[kSymbols.find(name)][i]); });
      ASSERT_LE(dim.lower_bound(), values[i]) << "seed " << seed << ": " << to_string(dim);
      ASSERT_GE(dim.upper_bound(), values[i]) << "seed " << seed << ": " << to_string(dim);
      if (!bound.is_constant()) {  // It grew too large, and became an unknown.
        ++symbolic_results;
        continue;
      }
      ASSERT_EQ(bound.value(), values[i]) << "seed " << seed << ": " << to_string(dim);
    }
  }
  EXPECT_LT(symbolic_results, 300);
}

TEST(Dim, ProvesCommonIdentities) {
  const Dim a = Dim::symbol("a");
  const Dim b = Dim::symbol("b");
  EXPECT_TRUE((a + b) * (a - b) == a * a - b * b);
  EXPECT_EQ((a + b).hash(), (b + a).hash());
  EXPECT_TRUE(floor_div(a * b * 12, 4) == a * b * 3);
  EXPECT_TRUE(floor_mod(a * 8, 4) == 0);
  EXPECT_TRUE(min(a, a + 1) == a);
  EXPECT_TRUE(broadcast(a, Dim(1)) == a);
  EXPECT_FALSE(Dim::unknown() == Dim::unknown());
  EXPECT_FALSE(may_equal(a + 1, Dim(0)));
}

TEST(Dim, RefusesWhatHasNoValue) {
  EXPECT_NE(error_of([] { Dim(INT64_MAX) + 1; }), "");
  EXPECT_NE(error_of([] { floor_div(Dim(INT64_MIN), Dim(-1)); }), "");
  EXPECT_NE(error_of([] { floor_div(Dim::symbol("a"), 0); }), "");
  EXPECT_NE(error_of([] { broadcast(Dim(2), Dim(3)); }), "");
  EXPECT_THROW(Dim::symbol("a").value(), Unknown);
}

double decode(DType dtype, uint16_t code) {
  double value = 0;
  widen(dtype, &code, 1, &value);
  return value;
}

uint16_t encode(DType dtype, double value, bool saturate = true) {
  uint16_t code = 0;
  narrow(&value, 1, dtype, &code, saturate);
  return code;
}

TEST(Convert, SmallFloatsRoundToNearestEven) {
  using enum DType;
  const std::pair<DType, double> largest[] = {{kF16, 65504},      {kBF16, 0x1.FEp127}, {kF8E4M3FN, 448},
                                              {kF8E4M3FNUZ, 240}, {kF8E5M2, 57344},    {kF8E5M2FNUZ, 57344},
                                              {kF6E2M3, 7.5},     {kF6E3M2, 28},       {kF4E2M1, 6}};
  for (const auto& [dtype, top] : largest) {
    SCOPED_TRACE(name_of(dtype));
    const int sign = 1 << (bits_of(dtype) - 1);
    uint16_t code = 0;
    for (; code + 1 < sign && std::isfinite(decode(dtype, code + 1)); ++code) {
      const double next = decode(dtype, code + 1);
      const double tie = (decode(dtype, code) + next) / 2;
      ASSERT_EQ(encode(dtype, -next), sign + code + 1);
      ASSERT_EQ(encode(dtype, tie), code + code % 2);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, 0)), code);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, next)), code + 1);
    }
    EXPECT_EQ(decode(dtype, code), top);
  }
}

TEST(Convert, FloatsPastTheRange) {
  using enum DType;
  EXPECT_EQ(decode(kF16, encode(kF16, 65520)), INFINITY);
  EXPECT_EQ(decode(kF8E4M3FN, encode(kF8E4M3FN, -1e9)), -448);
  EXPECT_TRUE(std::isnan(decode(kF8E4M3FN, encode(kF8E4M3FN, 1e9, false))));
  EXPECT_EQ(decode(kF8E5M2, encode(kF8E5M2, 1e9, false)), INFINITY);
  EXPECT_TRUE(std::isnan(decode(kBF16, encode(kBF16, NAN))));
}

TEST(Convert, IntegersTruncateAndWrap) {
  const auto through = [](DType dtype) {
    return Tensor::from_doubles(dtype, {5}, std::vector<double>{-1.9, 7.9, 9, 300, NAN}).to_ints();
  };
  EXPECT_EQ(through(DType::kI32), (Ints{-1, 7, 9, 300, 0}));
  EXPECT_EQ(through(DType::kU8), (Ints{255, 7, 9, 44, 0}));
  EXPECT_EQ(through(DType::kI4), (Ints{-1, 7, -7, -4, 0}));
  const Ints wide = {INT64_MAX, INT64_MIN, (int64_t{1} << 53) + 1};
  EXPECT_EQ(Tensor::vector(wide).cast(DType::kU64).cast(DType::kI64).to_ints(), wide);
}

}  // namespace
}  // namespace strop::testing
