#include "rewrite/match.h"

#include <gtest/gtest.h>

#include "rewrite/sketch.h"

namespace strop {
namespace {

class MatchTest : public ::testing::Test, protected testing::Sketch {
 protected:
  bool matches(const Pattern& pattern, const Value* root) {
    return find_match(pattern, *root->producer(), "test", [&](const Match& m) {
      found = m;
      return true;
    });
  }

  Value* a = input({2, 3});
  Value* b = input({2, 3});
  Var x, y;
  Match found;
};

TEST_F(MatchTest, TakesOperandsInEitherOrderOnlyIfTheyCommute) {
  EXPECT_TRUE(matches(op("Max", {x, op("Exp", {y})}), add("Max", {add("Exp", {a}), b})));
  EXPECT_EQ(found[x], b);
  EXPECT_EQ(found[y], a);
  EXPECT_FALSE(matches(op("Pow", {x, op("Exp", {y})}), add("Pow", {add("Exp", {a}), b})));
  EXPECT_FALSE(matches(x - op("Exp", {y}), add("Sub", {add("Exp", {a}), b})));
}

TEST_F(MatchTest, BindsANameToOneValue) {
  EXPECT_TRUE(matches(x * op("Exp", {x}), add("Mul", {add("Exp", {a}), a})));
  EXPECT_FALSE(matches(x * op("Exp", {x}), add("Mul", {add("Exp", {a}), b})));
}

TEST_F(MatchTest, RegroupsSumsAndProducts) {
  EXPECT_TRUE(matches(x * x / y, add("Mul", {add("Reciprocal", {b}), add("Pow", {a, number(2)})})));
  EXPECT_EQ(found[y], b);
  EXPECT_TRUE(matches(x * x / y, add("Div", {a, add("Div", {b, a})})));
  EXPECT_TRUE(matches(x - y + 1, add("Sub", {a, add("Sub", {b, number(1)})})));
  EXPECT_FALSE(matches(x - y + 1, add("Sub", {a, add("Add", {b, number(1)})})));
}

TEST_F(MatchTest, ReadsADivisorAsAFactor) {
  const Scalar factor;
  ASSERT_TRUE(matches(x * factor, add("Div", {a, number(4)})));
  EXPECT_EQ(found.number(factor), 0.25);
}

TEST_F(MatchTest, DoesNotRegroupIntegerDivision) {
  Value* i = input({2}, DType::kI64);
  EXPECT_FALSE(matches(x * 0.5, add("Div", {i, ints({2})})));
}

TEST_F(MatchTest, RefusesWhatThePatternDoesNotAccountFor) {
  const Value* leaky = add("LeakyRelu", {a}, {{"alpha", 0.5F}});
  EXPECT_FALSE(matches(op("LeakyRelu", {x}), leaky));
  EXPECT_TRUE(matches(op("LeakyRelu", {x}).knowing({"alpha"}), leaky));

  const Value* clipped = add("Clip", {a, nullptr, number(1)});
  const Optional low;
  EXPECT_FALSE(matches(op("Clip", {x, low}), clipped));
  EXPECT_TRUE(matches(op("Clip", {x, low, 1}), clipped));
  EXPECT_EQ(found[low], nullptr);

  const Node& dropout = add_node({.op_type = "Dropout"}, {&a, 1}, 2);
  EXPECT_TRUE(matches(op("Dropout", {x}), dropout.output(0)));
  output(dropout.output(1));
  EXPECT_FALSE(matches(op("Dropout", {x}), dropout.output(0)));
  EXPECT_TRUE(matches(op("Dropout", {x}).any_outputs(), dropout.output(0)));
}

TEST_F(MatchTest, RefusesAnIntermediateThatIsReadElsewhere) {
  Value* inner = add("Exp", {a});
  const Value* outer = add("Log", {inner});
  EXPECT_TRUE(matches(op("Log", {op("Exp", {x})}), outer));
  output(inner);
  EXPECT_FALSE(matches(op("Log", {op("Exp", {x})}), outer));
  EXPECT_TRUE(matches(op("Log", {op("Exp", {x}).shared()}), outer));
}

TEST_F(MatchTest, TriesTheNextBindingWhenOneIsRefused) {
  const Value* sum = add("Add", {a, b});
  EXPECT_TRUE(find_match(x + y, *sum->producer(), "test", [&](const Match& m) { return m[x] == b; }));
}

}  // namespace
}  // namespace strop
