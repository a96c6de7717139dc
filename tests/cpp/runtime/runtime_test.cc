#include <gtest/gtest.h>

#include "base/memory.h"
#include "runtime/arena.h"
#include "runtime/partition.h"
#include "runtime/plan_cache.h"
#include "support/problem.h"

namespace strop::testing {
namespace {

TEST(Arena, BuffersThatLiveTogetherNeverOverlap) {
  for (int seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    std::vector<Lifetime> buffers(seed == 0 ? 3000 : dice.between(0, 60));
    for (Lifetime& buffer : buffers) {
      buffer.bytes = dice.one_in(10) ? 0 : dice.size(dice.one_of({100, 100'000, seed % 2 * 3'000'000 + 1}));
      buffer.first = dice.between(0, std::ssize(buffers));
      buffer.last = buffer.first + dice.between(0, dice.one_of({2, 30}));
    }
    const auto [offsets, bytes] = lay_out(buffers);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const Lifetime& a = buffers[i];
      ASSERT_EQ(offsets[i] % 64, 0U);
      ASSERT_LE(offsets[i] + a.bytes, bytes);
      for (size_t j = 0; j < i; ++j) {
        const Lifetime& b = buffers[j];
        if (a.last < b.first || b.last < a.first || a.bytes == 0 || b.bytes == 0) continue;
        ASSERT_TRUE(offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i]) << "seed " << seed;
      }
    }
  }
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain;
  for (size_t step = 0; step < 100; ++step) chain.push_back({10'000, step, step + 1});
  EXPECT_LT(lay_out(chain).bytes, 21'000U);
}

TEST(Arena, APoolKeepsOnlyAsManyAsRanAtOnce) {
  const size_t before = allocated_bytes();
  ArenaPool pool;
  for (size_t bytes = 1000; bytes <= 100'000; bytes += 1000) {
    const ArenaPool::Lease first(pool, bytes);
    const ArenaPool::Lease second(pool, bytes);
    ASSERT_NE(first.data(), second.data());
  }
  EXPECT_LT(allocated_bytes() - before, 300'000U);
}

/// Takes every node but those of one operator.
class ChoosyBackend : public Backend {
 public:
  explicit ChoosyBackend(std::string refused) : refused_(std::move(refused)) {}
  std::string_view name() const override { return refused_; }
  std::optional<std::string> refusal(const Node& node) const override {
    return node.is(refused_) ? std::optional<std::string>("refused") : std::nullopt;
  }
  std::unique_ptr<Program> compile(const Region& /*region*/) override { return nullptr; }

 private:
  std::string refused_;
};

/// Such as `0: Relu Neg | -: NonZero`, where the number is the back end's.
std::string placement_of(const Graph& graph, const std::vector<Backend*>& backends) {
  std::string text;
  for (const Placement& placement : partition(graph, backends)) {
    const Backend* backend = placement.backend;
    text += text.empty() ? "" : " | ";
    text += backend == nullptr ? "-:" : backend == backends[0] ? "0:" : "1:";
    for (const Node* node : placement.region.nodes) text += " " + node->op_type;
  }
  return text;
}

TEST(Partition, GivesEachNodeToTheFirstBackendThatTakesIt) {
  Problem p(0);
  p.output(p.add("NonZero", {p.add("Abs", {p.add("Exp", {p.add("Neg", {p.add("Relu", {p.input(p.random({4}))})})})})}));
  ChoosyBackend first("Exp"), second("Abs");
  EXPECT_EQ(placement_of(p.graph(), {&first, &second}), "0: Relu Neg | 1: Exp | 0: Abs | -: NonZero");
  EXPECT_EQ(placement_of(p.graph(), {&first}), "0: Relu Neg | -: Exp | 0: Abs | -: NonZero");
}

TEST(Partition, CutsOnlyWhereAShapeNeedsComputedData) {
  Problem p(0);
  Value* x = p.input(p.random({4, 100}));
  Value* y = p.add("Reshape", {p.add("Relu", {x}), p.input(Tensor::vector(Ints{100, 4}))});
  Value* sizes = p.add("ArgMax", {x}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  p.output(p.add("Expand", {y, sizes}));
  ChoosyBackend backend("");
  EXPECT_EQ(placement_of(p.graph(), {&backend}), "0: Relu Reshape ArgMax | 0: Expand");

  Backend* const backends[] = {&backend};
  const std::vector<Placement> placements = partition(p.graph(), backends);
  EXPECT_TRUE(placements[0].region.outputs == (std::vector<const Value*>{y, sizes}));
  EXPECT_TRUE(placements[0].region.sizing.contains(p.graph().inputs()[1]));
  EXPECT_FALSE(placements[0].region.sizing.contains(x));
  EXPECT_TRUE(placements[1].region.sizing.contains(sizes));
}

class IdleProgram : public Program {
  struct IdlePlan : Plan {
    void run(std::span<const Tensor* const>, std::span<Tensor>, Trace*) const override {}
  };
  std::unique_ptr<Plan> specialise(std::vector<Fact>) const override { return std::make_unique<IdlePlan>(); }
};

class PlanCacheTest : public ::testing::Test {
 protected:
  std::shared_ptr<const Plan> plan_for(int64_t length, int64_t size = 0) {
    const Tensor data = random_tensor({length}, ++seed_);
    const Tensor sizing = Tensor::vector(Ints{size});
    const Tensor* const inputs[] = {&data, &sizing};
    return cache_.plan_for(inputs);
  }

 private:
  Value data_, size_;
  PlanCache cache_{Region{.inputs = {&data_, &size_}, .sizing = {&size_}}, std::make_unique<IdleProgram>()};
  uint64_t seed_ = 0;
};

TEST_F(PlanCacheTest, KeysOnShapesAndSizingValuesAlone) {
  const auto plan = plan_for(3, 7);
  EXPECT_TRUE(plan == plan_for(3, 7));
  EXPECT_TRUE(plan != plan_for(4, 7));
  EXPECT_TRUE(plan != plan_for(3, 8));
}

TEST_F(PlanCacheTest, KeepsOnlyTheMostRecentlyUsed) {
  const auto favourite = plan_for(0);
  std::vector<std::weak_ptr<const Plan>> others;
  for (int64_t length = 1; length < 200; ++length) {
    others.push_back(plan_for(length));
    ASSERT_TRUE(favourite == plan_for(0));
  }
  for (size_t i = 0; i < others.size(); ++i) EXPECT_EQ(others[i].expired(), i + PlanCache::kCapacity <= others.size());
}

}  // namespace
}  // namespace strop::testing
