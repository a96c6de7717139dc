// The black-box profile, against an engine whose costs are known.

#include "blackbox/black_box.h"

#include <gmock/gmock.h>

#include <cmath>
#include <map>
#include <random>

#include "blackbox/least_squares.h"
#include "io/onnx.h"
#include "ops/builder.h"

namespace strop {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kWidth = 256;
constexpr double kMs = 1e-3;

/// Charges what it is told to for each node, and nothing for a Relu that follows its MatMul.
struct MockHost : Host {
  std::map<std::string, double> costs;
  double call = 0.05 * kMs;
  /// For each tensor that goes in or out in the middle of the model.
  double layout = 0.1 * kMs;
  double unfused_relu = 0.4 * kMs;
  /// The share of the time that a graph of at most `cached_products` saves.
  double cache_gain = 0;
  int cached_products = 4;
  double noise = 0;
  bool has_phases = true;
  /// It refuses a graph that starts with this node.
  std::string refused;

  std::mt19937 random{1};
  size_t runs = 0;
  int resident = 0;

  struct MockGuest : Guest {
    MockGuest(MockHost& owner, Model graph) : host(owner), model(std::move(graph)) { ++host.resident; }
    ~MockGuest() override { --host.resident; }

    const EngineInfo& info() const override { return about; }
    std::vector<NamedTensor> outputs() override {
      std::vector<NamedTensor> named;
      for (const Port& port : model.graph->output_ports)
        named.push_back({port.name, Tensor::zeros(DType::kF16, {1, 1, 1, kWidth})});
      return named;
    }
    std::vector<RunTime> time(size_t count) override {
      std::vector<RunTime> times;
      while (times.size() < count) {
        const double run = host.seconds_of(*model.graph) * host.slowness();
        times.push_back(host.has_phases ? RunTime{2 * kMs, run, 3 * kMs, true} : RunTime{.run = run});
      }
      return times;
    }

    MockHost& host;
    Model model;
    EngineInfo about;
  };

  /// Slow drift of up to a third, jitter, and now and then a run that takes three times as long.
  double slowness() {
    if (noise == 0) return 1;
    const double jitter = static_cast<double>(random()) / std::mt19937::max();
    return (1.15 + 0.15 * std::sin(static_cast<double>(++runs) / 300)) * (1 + noise * jitter) * (random() % 20 ? 1 : 3);
  }

  double seconds_of(const Graph& graph) const {
    double work = 0, other = call;
    int products = 0;
    for (const Node& node : graph.nodes()) {
      if (!costs.contains(node.name)) continue;
      products += node.is("MatMul");
      work += costs.at(node.name);
      if (node.is("Relu") && node.input(0)->is_input()) other += unfused_relu;
    }
    if (work > 0 && graph.nodes().front().name != "product0") other += layout;
    if (work > 0 && graph.nodes().back().name != last) other += layout;
    return other + work * (products <= cached_products ? 1 - cache_gain : 1);
  }

  std::unique_ptr<Guest> load(const ModelSource& source, std::vector<NamedTensor> inputs) override {
    Model model = source.read();
    if (!refused.empty() && model.graph->nodes().front().name == refused) fail("no such layer");
    EXPECT_EQ(inputs.size(), model.graph->inputs().size());
    for (const auto& [name, tensor] : inputs) EXPECT_EQ(tensor.dtype(), DType::kF32);
    return std::make_unique<MockGuest>(*this, std::move(model));
  }
  bool is_lost() const override { return false; }

  /// Layers of MatMul and Relu with these costs in milliseconds, and perhaps a Sin after one of them.
  BlackBoxReport profile(const std::vector<double>& layers, BlackBoxOptions options = {}, int sine_after = -1) {
    Model model;
    model.ir_version = 8;
    model.opsets = {{"", 17}};
    Builder b(*model.graph, nullptr, 17);
    Value* x = model.graph->add_input({.name = "x", .declared = {DType::kF32, {1, kWidth}}});
    const auto name = [&](Value* value, const std::string& text, double cost) {
      costs[last = value->producer()->name = text] = cost * kMs;
      return value;
    };
    for (int i = 0; i < std::ssize(layers); ++i) {
      Value* weights = b.constant(Tensor::scalar(DType::kF32, i + 1).broadcast_to({kWidth, kWidth}));
      x = name(b.add("MatMul", {x, weights}), fmt::format("product{}", i), layers[i]);
      x = name(b.add("Relu", {x}), fmt::format("relu{}", i), 0);
      if (i == sine_after) x = name(b.add("Sin", {x}), "sine", 30);
    }
    model.graph->add_output({.name = "y", .declared = x->fact.type()}, x);
    const std::string bytes = serialize_model(model);
    options.seconds = 1e6;
    return profile_black_box({.model = {"chain", [&] { return parse_model(bytes, nullptr); }}}, *this, options);
  }

  std::string last;
};

const std::vector<double> kLayers = {3, 1, 8, 2, 5, 1.5, 4, 6};

std::vector<std::string> members(const NodeProfile& group) {
  std::vector<std::string> names;
  for (const SourceNode& node : group.fused) names.push_back(node.name);
  return names;
}

double true_seconds(const MockHost& host, const NodeProfile& group) {
  double seconds = 0;
  for (const std::string& name : members(group)) seconds += host.costs.at(name);
  return seconds;
}

TEST(BlackBox, FindsKnownCostsAndKeepsFusedNodesTogether) {
  MockHost host;
  const BlackBoxReport report = host.profile(kLayers);
  ASSERT_EQ(report.groups.size(), kLayers.size());
  for (const NodeProfile& group : report.profile.nodes) {
    EXPECT_NEAR(group.usage.seconds, true_seconds(host, group), 1e-4 * kMs) << group.name;
    EXPECT_EQ(group.op, "MatMul");
  }
  EXPECT_THAT(members(report.profile.nodes[0]), ElementsAre("product2", "relu2"));
  EXPECT_EQ(report.groups[0].position, 2);
  EXPECT_EQ(report.groups[0].limit, GroupLimit::kFused);
  EXPECT_NEAR(report.cut_seconds, 7 * 2 * host.layout, 1e-3 * kMs);
  EXPECT_NEAR(report.coverage(), 1, 1e-4);
  EXPECT_EQ(host.resident, 0);
}

TEST(BlackBox, KeepsInputRunAndOutputApart) {
  MockHost host;
  const BlackBoxReport report = host.profile(kLayers);
  EXPECT_DOUBLE_EQ(report.input_seconds, 2 * kMs);
  EXPECT_DOUBLE_EQ(report.output_seconds, 3 * kMs);
  EXPECT_NEAR(report.profile.run_seconds, 30.5 * kMs + host.call, 1e-12);
  EXPECT_DOUBLE_EQ(report.call_seconds, host.call);
}

TEST(BlackBox, SubtractsOverheadThatWouldDoubleTheSum) {
  MockHost host;
  host.call = 5 * kMs;
  host.has_phases = false;
  const BlackBoxReport report = host.profile(kLayers);
  EXPECT_GT(report.alone_seconds / report.profile.run_seconds, 1.9);
  EXPECT_NEAR(report.coverage(), 1, 1e-3);
  EXPECT_NEAR(report.profile.nodes[0].usage.seconds, 8 * kMs, 0.01 * kMs);
}

TEST(BlackBox, ErrorBarsHoldTheTruthOnANoisyMachine) {
  size_t groups = 0, inside = 0;
  for (int seed = 0; seed < 10; ++seed) {
    MockHost host;
    host.noise = 0.1;
    host.random.seed(seed);
    const BlackBoxReport report = host.profile(kLayers);
    EXPECT_NEAR(report.coverage(), 1, 0.05) << seed;
    EXPECT_EQ(report.profile.nodes[0].name, "product2") << seed;
    const double speed = report.profile.run_seconds / (30.5 * kMs + host.call);
    for (size_t i = 0; i < report.groups.size(); ++i, ++groups) {
      const NodeProfile& group = report.profile.nodes[i];
      inside += std::abs(group.usage.seconds - speed * true_seconds(host, group)) <= report.groups[i].error_seconds;
      EXPECT_LT(report.groups[i].error_seconds, 1 * kMs) << seed;
    }
  }
  EXPECT_GE(groups, 75);
  EXPECT_GE(inside, groups * 9 / 10);
}

TEST(BlackBox, RanksAPlantedOperatorFirstThoughItLooksFused) {
  MockHost host;
  host.noise = 0.1;
  const BlackBoxReport report = host.profile(kLayers, {}, 5);
  EXPECT_THAT(members(report.profile.nodes[0]), ::testing::Contains("sine"));
  EXPECT_THAT(report.profile.nodes[0].op, ::testing::EndsWith("Sin"));
}

TEST(BlackBox, SpendsFewCompilesOnTheSlowestGroup) {
  MockHost host;
  const BlackBoxReport report = host.profile({1, 1, 1, 1, 1, 40, 1, 1}, {.compiles = 6});
  EXPECT_EQ(report.compiles, 6);
  EXPECT_THAT(members(report.profile.nodes[0]), ElementsAre("product5", "relu5"));
  EXPECT_EQ(members(report.profile.nodes[1]).size(), 8);
  EXPECT_EQ(report.groups[1].limit, GroupLimit::kBudget);
  EXPECT_THAT(report.profile.notes, ElementsAre(HasSubstr("budget")));
}

TEST(BlackBox, WithNoCompilesTheModelIsOneGroup) {
  MockHost host;
  const BlackBoxReport report = host.profile(kLayers, {.compiles = 0});
  ASSERT_EQ(report.groups.size(), 1);
  EXPECT_NEAR(report.profile.nodes[0].usage.seconds, 30.5 * kMs, 1e-4 * kMs);
}

TEST(BlackBox, JoinsWhatItCannotTellFromNothing) {
  MockHost host;
  const BlackBoxReport report = host.profile({5, 5, 1e-6, 5});
  EXPECT_EQ(report.groups.size(), 3);
  for (const NodeProfile& group : report.profile.nodes) EXPECT_NEAR(group.usage.seconds, 5 * kMs, 0.01 * kMs);
}

TEST(BlackBox, CarriesOnPastAPieceThatIsRefused) {
  MockHost host;
  host.refused = "product4";
  const BlackBoxReport report = host.profile(kLayers);
  EXPECT_THAT(report.profile.notes, ElementsAre(HasSubstr("before 'product4': no such layer")));
  EXPECT_THAT(members(report.profile.nodes[1]), ElementsAre("product3", "relu3", "product4", "relu4"));
  EXPECT_NEAR(report.coverage(), 1, 1e-3);
}

TEST(BlackBox, GivesBackWhatSmallPiecesSaveInTheCache) {
  MockHost host;
  host.cache_gain = 0.2;
  const BlackBoxReport report = host.profile(std::vector<double>(32, 2));
  EXPECT_NEAR(report.coverage(), 1, 0.05);
  EXPECT_GT(report.cache_seconds, 0.15 * report.profile.run_seconds);
}

TEST(LeastSquares, WeighsByTheErrors) {
  const auto solution = blackbox::solve_non_negative({{{{0, 1}}, 10, 1}, {{{0, 1}}, 20, 2}}, 1);
  EXPECT_NEAR(solution.values[0], 12, 1e-9);
  EXPECT_NEAR(solution.errors[0], std::sqrt(0.8), 1e-9);
  EXPECT_NEAR(solution.misfit, 20, 1e-9);
}

TEST(LeastSquares, NeverGoesBelowZero) {
  // The second prefix was faster than the first.
  const auto solution = blackbox::solve_non_negative({{{{0, 1}}, 5}, {{{0, 1}, {1, 1}}, 4}}, 2);
  EXPECT_THAT(solution.values, ElementsAre(DoubleNear(4.5, 1e-9), 0));
}

TEST(LeastSquares, MeetsTheConditionsOfAnOptimum) {
  constexpr size_t kUnknowns = 12;
  std::mt19937 random(0);
  std::normal_distribution<double> normal;
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<blackbox::Equation> equations(20);
    for (blackbox::Equation& equation : equations) {
      for (size_t i = 0; i < kUnknowns; ++i) equation.terms.emplace_back(i, normal(random));
      equation.value = normal(random);
    }
    const std::vector<double> x = blackbox::solve_non_negative(equations, kUnknowns).values;
    std::vector<double> gradient(kUnknowns);
    for (auto [terms, residual, error] : equations) {
      for (const auto& [i, a] : terms) residual -= a * x[i];
      for (const auto& [i, a] : terms) gradient[i] += a * residual;
    }
    for (size_t i = 0; i < kUnknowns; ++i) {
      EXPECT_GE(x[i], 0);
      EXPECT_LT(x[i] > 0 ? std::abs(gradient[i]) : gradient[i], 1e-5);
    }
  }
}

}  // namespace
}  // namespace strop
