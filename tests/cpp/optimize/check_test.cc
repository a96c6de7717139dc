#include <gmock/gmock.h>

#include <algorithm>

#include "optimize/optimize.h"
#include "rewrite/rule.h"

namespace strop {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr int kOpset = 17;

/// A chain of nodes on `x: float32[batch, 8]`.
class Chain {
 public:
  Chain() {
    model_.ir_version = 8;
    model_.opsets = {{"", kOpset}};
    last_ = model_.graph->add_input({.name = "x", .declared = {DType::kF32, {Dim::symbol("batch"), 8}}});
  }

  Chain& then(const std::string& op_type, const std::string& name, const std::string& domain = {}) {
    NodeInfo info{.op_type = op_type,
                  .domain = domain,
                  .version = domain.empty() ? kOpset : 1,
                  .name = name,
                  .origins = {static_cast<uint32_t>(model_.source_nodes.size())}};
    model_.source_nodes.push_back({name, op_type});
    last_ = model_.graph->add_node(std::move(info), {&last_, 1}, 1).output();
    last_->name = name + "_output";
    return *this;
  }

  Model finish() {
    model_.graph->add_output({.name = "y"}, last_);
    return std::move(model_);
  }

 private:
  Model model_;
  Value* last_;
};

/// Claims that `from` and `to` are one function.
Rule swap_rule(const char* from, const char* to) {
  const Var x;
  return Rule("planted", Level::kBasic, "").match(op(from, {x})).replace([=](const Match& m, Patch& p) {
    return p.add(to, {m[x]});
  });
}

/// Rewrites Tanh as sinh / cosh, times `factor`.
Rule scaled_tanh_rule(double factor) {
  const Var x;
  return Rule("planted", Level::kBasic, "").match(op("Tanh", {x})).replace([=](const Match& m, Patch& p) {
    Value* ratio = p.add("Div", {p.add("Sinh", {m[x]}), p.add("Cosh", {m[x]})});
    return p.add("Mul", {ratio, p.scalar_like(m[x], factor)});
  });
}

OptimizeReport optimize_with(Model& model, const Rule& rule) {
  return optimize(model, {.simplify = {.extra_rules = {&rule}}, .check = {.threads = 1}});
}

TEST(Check, NamesAWrongRuleAndKeepsTheOtherRewrites) {
  Model model = Chain()
                    .then("Identity", "a")
                    .then("Sin", "b")
                    .then("Softsign", "c")
                    .then("Identity", "d")
                    .then("Cos", "e")
                    .finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Softsign", "Tanh"));
  ASSERT_THAT(report.left_out, SizeIs(1));
  EXPECT_EQ(report.left_out[0].rule, "planted");
  EXPECT_EQ(report.left_out[0].node, "Softsign node 'c'");
  EXPECT_EQ(report.check->verdict, Verdict::kSame);
  EXPECT_EQ(report.after.operators, (std::map<std::string, size_t>{{"Cos", 1}, {"Sin", 1}, {"Softsign", 1}}));
  EXPECT_THAT(to_text(report), HasSubstr("left out planted at Softsign node 'c'"));
}

TEST(Check, LeavesARuleOutOnlyWhereItIsWrong) {
  // Relu and Abs agree on what Cosh gives, and not on what Sin does.
  Model model = Chain().then("Cosh", "a").then("Relu", "right").then("Sin", "b").then("Relu", "wrong").finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Relu", "Abs"));
  ASSERT_THAT(report.left_out, SizeIs(1));
  EXPECT_EQ(report.left_out[0].node, "Relu node 'wrong'");
  EXPECT_EQ(report.rules.at("planted"), 1);
}

TEST(Check, GivesUpOnARuleThatIsWrongAgainAndAgain) {
  Chain chain;
  for (int i = 0; i < 6; ++i) chain.then("Softsign", fmt::format("n{}", i));
  Model model = chain.finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Softsign", "Tanh"));
  EXPECT_THAT(report.left_out, SizeIs(3));
  EXPECT_THAT(report.warnings.back(), HasSubstr("left out everywhere"));
  EXPECT_EQ(report.after.operators.at("Softsign"), 6);
}

TEST(Check, TellsASmallErrorFromRounding) {
  Model wrong = Chain().then("Tanh", "a").finish(), right = wrong.clone();
  EXPECT_THAT(optimize_with(wrong, scaled_tanh_rule(1.00003)).left_out, SizeIs(1));
  const OptimizeReport report = optimize_with(right, scaled_tanh_rule(1));
  EXPECT_THAT(report.left_out, IsEmpty());
  EXPECT_EQ(report.rules.at("planted"), 1);
}

TEST(Check, NeverTakesNanForANumber) {
  Model model = Chain().then("Sin", "a").then("Relu", "b").finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Relu", "Sqrt"));
  ASSERT_THAT(report.left_out, SizeIs(1));
  EXPECT_THAT(report.left_out[0].evidence, HasSubstr("nan"));
}

TEST(Check, CatchesAWrongRuleBehindACustomOperator) {
  Model model =
      Chain().then("Mystery", "a", "example").then("Identity", "b").then("Softsign", "c").then("Sin", "d").finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Softsign", "Tanh"));
  ASSERT_THAT(report.left_out, SizeIs(1));
  EXPECT_EQ(report.left_out[0].rule, "planted");
  EXPECT_EQ(report.check->verdict, Verdict::kInconclusive);
  EXPECT_EQ(report.regions->checked, 1);
  EXPECT_FALSE(report.after.operators.contains("Identity"));
  EXPECT_THAT(to_text(report), HasSubstr("example.Mystery"));
}

TEST(Check, CatchesAWrongRuleWhoseResultTheOutputHides) {
  // The logarithm of a negative number is NaN whatever the rule did before it.
  Model model = Chain().then("Softsign", "a").then("Exp", "b").then("Neg", "c").then("Log", "d").finish();
  const OptimizeReport report = optimize_with(model, swap_rule("Softsign", "Tanh"));
  EXPECT_THAT(report.left_out, SizeIs(1));
  EXPECT_EQ(report.check->verdict, Verdict::kInconclusive);
}

TEST(Check, CatchesAWrongRuleInABranchThatNoRunTakes) {
  Model model = Chain().then("Sin", "a").finish();
  Graph& graph = *model.graph;
  Value* x = graph.outputs()[0];
  const auto branch = [&](const char* op_type) {
    auto body = std::make_shared<Graph>();
    body->add_output({.name = op_type}, body->add_node({.op_type = op_type, .version = kOpset}, {&x, 1}, 1).output());
    return body;
  };
  Value* condition =
      graph.add_input({.name = "c", .declared = {DType::kBool, {}}, .default_value = Tensor::scalar(DType::kBool, 1)});
  const Attributes branches = {{"then_branch", branch("Cos")}, {"else_branch", branch("Softsign")}};
  graph.sink().set_input(
      0, graph.add_node({.op_type = "If", .version = kOpset, .attributes = branches}, {&condition, 1}, 1).output());
  const OptimizeReport report = optimize_with(model, swap_rule("Softsign", "Tanh"));
  EXPECT_THAT(report.left_out, SizeIs(1));
  EXPECT_EQ(report.after.operators.at("Softsign"), 1);
}

TEST(Check, SeesThroughRandomOperators) {
  Model wrong = Chain().then("Identity", "a").then("RandomNormalLike", "b").then("Softsign", "c").finish();
  Model right = wrong.clone();
  EXPECT_THAT(optimize_with(wrong, swap_rule("Softsign", "Tanh")).left_out, SizeIs(1));
  const OptimizeReport report = optimize(right);
  EXPECT_EQ(report.check->verdict, Verdict::kSame);
  EXPECT_FALSE(std::ranges::any_of(right.graph->nodes(), [](const Node& node) { return node.attributes.has("seed"); }));
}

}  // namespace
}  // namespace strop
