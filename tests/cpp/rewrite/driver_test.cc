#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/log.h"
#include "rewrite/prepare.h"
#include "rewrite/rule.h"
#include "rewrite/sketch.h"
#include "support/tensors.h"

namespace strop {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::random_tensor;
using testing::Sketch;

/// Conv, BatchNormalization and Relu.
void add_block(Sketch& s) {
  const auto vector = [&](uint64_t seed) { return s.constant(random_tensor({4}, seed, 1, 2)); };
  Value* conv = s.add("Conv", {s.input({1, 2, 5}), s.constant(random_tensor({4, 2, 3}, 0))});
  conv->producer()->name = "stem";
  s.output(s.add("Relu", {s.add("BatchNormalization", {conv, vector(1), vector(2), vector(3), vector(4)})}));
}

Rule replace_relu(std::function<Value*(Patch&, Value*)> build) {
  Var x;
  return Rule("planted", Level::kBasic, "").match(op("Relu", {x})).replace([=](const Match& m, Patch& p) {
    return build(p, m[x]);
  });
}

TEST(Driver, CarriesNamesAndOrigins) {
  Sketch s;
  add_block(s);
  EXPECT_EQ(simplify(s).applications.at("fold-batch-norm"), 1);
  EXPECT_EQ(s.main().nodes().front().name, "stem");
  EXPECT_THAT(s.main().nodes().front().origins, ElementsAre(0, 1));
  EXPECT_THAT(s.main().nodes().back().origins, ElementsAre(2));
}

TEST(Driver, ShowsBothRegionsAndHeedsAVeto) {
  Sketch s;
  add_block(s);
  int asked = 0;
  const auto veto = [&](const Application& application) {
    ++asked;
    EXPECT_EQ(application.rule, "fold-batch-norm");
    EXPECT_EQ(application.old_nodes.size(), 2);
    EXPECT_EQ(application.old_nodes.back(), &application.root);
    EXPECT_EQ(application.replacements[0].to, application.new_nodes.back()->output());
    return false;
  };
  EXPECT_TRUE(simplify(s, {.observer = veto}).applications.empty());
  EXPECT_EQ(asked, 1);
  EXPECT_THAT(s.op_types(), ElementsAre("Conv", "BatchNormalization", "Relu"));
}

TEST(Driver, SkipsRulesByName) {
  Sketch s;
  add_block(s);
  EXPECT_TRUE(simplify(s, {.skip = {"fold-batch-norm"}}).applications.empty());
  EXPECT_THAT(testing::error_of([&] { simplify(s, {.skip = {"fold-bn"}}); }), HasSubstr("no rule named 'fold-bn'"));
}

TEST(Driver, RefusesAPatchOfAnotherTypeOrShape) {
  const Rule retype = replace_relu([](Patch& p, Value* x) { return p.cast(x, DType::kI32); });
  const Rule reshape = replace_relu([](Patch& p, Value* x) { return p.transpose(x, {0, 2, 1}); });
  Sketch s;
  add_block(s);
  simplify(s, {.extra_rules = {&retype, &reshape}});
  EXPECT_THAT(s.op_types(), ElementsAre("Conv", "Relu"));
}

TEST(Driver, StopsRulesThatNeverSettle) {
  const Rule restless = replace_relu([](Patch& p, Value* x) { return p.add("Relu", {x}); });
  Sketch s;
  add_block(s);
  EXPECT_THAT(simplify(s, {.extra_rules = {&restless}}).warnings, ElementsAre(HasSubstr("undoing each other")));
}

TEST(Driver, LogsTheSentenceOfAGuardThatRefuses) {
  Rule picky = replace_relu([](Patch&, Value* x) { return x; });
  picky.require("the moon is full", [](const Match&) { return false; });
  Sketch s;
  add_block(s);
  set_log_level("debug");
  ::testing::internal::CaptureStderr();
  simplify(s, {.extra_rules = {&picky}});
  set_log_level("warning");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("it requires that the moon is full"));
}

TEST(Driver, CollapsesALongChainInAFewSweeps) {
  constexpr size_t kLinks = 5000;
  Sketch s;
  Value* x = s.input({2, 3, 4});
  for (size_t i = 0; i < kLinks; ++i) x = s.add("Identity", {s.transpose(x, {1, 2, 0})});
  s.output(x);
  size_t visits = 0;
  simplify(s, {.progress = [&](size_t done, size_t) { visits = done; }});
  EXPECT_THAT(s.op_types(), ElementsAre("Transpose"));
  EXPECT_LT(visits, 10 * kLinks);
}

TEST(Driver, MergesOnlyWeightsThatAreEqualToTheLastBit) {
  Sketch s;
  const Tensor weights = random_tensor({64, 64}, 0);
  Tensor other = weights.clone();
  other.mutable_data<float>().back() += 1;
  for (const Tensor& tensor : {weights, other, weights.clone(), other.clone()}) {
    s.output(s.add("MatMul", {s.input({1, 64}), s.constant(tensor)}));
  }
  simplify(s);
  EXPECT_EQ(s.main().constants().size(), 2);
}

TEST(Engine, FusesAttentionAndActivationsWhateverTheOpset) {
  Sketch s(11);
  const Dim length = Dim::symbol("length");
  Value* q = s.add("Mul", {s.input({2, length, 4}), s.number(0.5)});
  Value* scores = s.add("Div", {s.add("MatMul", {q, s.input({2, 4, length})}), s.number(4)});
  Value* weights = s.add("Softmax", {s.add("Add", {s.input({length}), scores})}, {{"axis", int64_t{2}}});
  Value* result = s.add("MatMul", {weights, s.input({2, length, 4})});
  s.output(s.add("Mul", {result, s.add("Sigmoid", {result})}));
  prepare_for_engine(s, true);
  EXPECT_THAT(s.op_types(), ElementsAre("ScaledAttention", "Swish"));
  EXPECT_EQ(s.main().nodes().front().attributes.number("scale", 0), 0.125F);
}

TEST(Engine, DequantisesConstantWeights) {
  Sketch s;
  Value* quantized = s.constant(random_tensor({4, 2}, 0, -9, 9, DType::kI8));
  s.output(s.add("MatMul", {s.input({1, 4}), s.add("DequantizeLinear", {quantized, s.number(0.5)})}));
  prepare_for_engine(s, true);
  EXPECT_THAT(s.op_types(), ElementsAre("MatMul"));
}

TEST(Engine, TransposesWeightsOnlyIfNothingElseReadsThem) {
  for (const bool is_shared : {false, true}) {
    Sketch s;
    Value* table = s.constant(random_tensor({5, 4}, 0));
    Value* rows = is_shared ? s.add("Gather", {table, s.input({3}, DType::kI64)}) : s.input({3, 4});
    s.output(s.add("MatMul", {rows, s.transpose(table, {1, 0})}));
    prepare_for_engine(s, true);
    EXPECT_EQ(s.op_types().back(), is_shared ? "Gemm" : "MatMul");
    EXPECT_EQ(s.main().constants().size(), 1);
  }
}

}  // namespace
}  // namespace strop
