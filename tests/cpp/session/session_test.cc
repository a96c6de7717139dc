#include "session/session.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <set>
#include <thread>

#include "base/memory.h"
#include "ops/builder.h"
#include "support/tensors.h"

namespace strop::testing {
namespace {

constexpr int kOpset = 21;
constexpr int64_t kChannels = 32;

Model empty_model() {
  Model model;
  model.ir_version = 10;
  model.opsets = {{"", kOpset}};
  return model;
}

Value* add_input(Graph& graph, const std::string& name, const Fact& fact) {
  Value* input = graph.add_input({.name = name, .declared = fact});
  input->fact = fact;
  return input;
}

Value* weights(Builder& b, const Shape& shape) {
  return b.constant(random_tensor(shape, b.graph().nodes().size(), -0.2, 0.2));
}

std::shared_ptr<Graph> branch(const std::function<Value*(Builder&)>& compute) {
  auto graph = std::make_shared<Graph>();
  Builder b(*graph, nullptr, kOpset);
  graph->add_output({.name = "result"}, compute(b));
  return graph;
}

/// Convolutions on an image of any size, then attention over its pixels or a product, as `attend` says.
Model mixed_model() {
  Model model = empty_model();
  Graph& graph = *model.graph;
  Builder b(graph, nullptr, kOpset);
  Value* x = add_input(graph, "image", {DType::kF32, {1, 3, Dim::symbol("height"), Dim::symbol("width")}});
  Value* attend = add_input(graph, "attend", {DType::kBool, {}});
  const Attributes same = {{"pads", Ints(4, 1)}};
  x = b.add("Relu", {b.add("Conv", {x, weights(b, {kChannels, 3, 3, 3})}, same)});
  x = b.add("Add", {x, b.add("Conv", {x, weights(b, {kChannels, kChannels, 3, 3})}, same)});
  x = b.transpose(b.reshape(x, {1, kChannels, -1}), {0, 2, 1});
  const auto attention = branch([&](Builder& c) {
    Value* keys = c.transpose(c.add("MatMul", {x, weights(c, {kChannels, kChannels})}), {0, 2, 1});
    return c.add("MatMul", {c.add("Softmax", {c.add("MatMul", {x, keys})}), x});
  });
  const auto product = branch([&](Builder& c) { return c.add("MatMul", {x, weights(c, {kChannels, kChannels})}); });
  graph.add_output({.name = "y"}, b.add("If", {attend}, {{"then_branch", attention}, {"else_branch", product}}));
  return model;
}

Model row_model() {
  Model model = empty_model();
  Builder b(*model.graph, nullptr, kOpset);
  Value* x = add_input(*model.graph, "x", {DType::kF32, {Dim::symbol("rows"), 4}});
  model.graph->add_output({.name = "y"}, b.add("Softmax", {b.add("MatMul", {x, weights(b, {4, 4})})}));
  return model;
}

TEST(Session, EightThreadsWithChangingShapesGetTheResultsOfOne) {
  // More shapes than the plan cache holds, so that plans are dropped while others run them.
  std::vector<std::vector<Tensor>> requests;
  for (int64_t i = 0; i < 42; ++i)
    requests.push_back({random_tensor({1, 3, 2 + i % 7, 7 + i / 7}, i), Tensor::scalar(DType::kBool, i % 3)});

  const Session alone(mixed_model(), {.threads = 1});
  const Session reference(mixed_model(), {.reference_only = true});
  std::vector<Tensor> expected;
  Trace trace;
  for (const std::vector<Tensor>& request : requests) expected.push_back(alone.run(request, &trace)[0]);
  for (const size_t i : {0, 1}) EXPECT_LT(relative_error(expected[i], reference.run(requests[i])[0]), 1e-5);
  std::set<std::string> kernels;
  for (const TraceSpan& span : trace) kernels.insert(span.kernel->kernel.substr(0, span.kernel->kernel.find('-')));
  for (const char* kernel : {"convolution", "winograd", "attention", "gemm"})
    EXPECT_TRUE(kernels.contains(kernel)) << kernel;

  const Session shared(mixed_model(), {.threads = 3});
  std::vector<std::jthread> callers;
  for (size_t caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&, caller] {
      for (size_t run = 0; run < 60; ++run) {
        const size_t i = (caller / 2 * 11 + run * 5) % requests.size();
        EXPECT_LT(relative_error(shared.run(requests[i])[0], expected[i]), 1e-6) << "request " << i;
      }
    });
  }
}

/// Bytes in tensors and arenas, and on the whole heap.
struct Memory {
  size_t own = allocated_bytes();
  size_t heap = mallinfo2().uordblks + mallinfo2().hblkhd;
};

void expect_flat(const Memory& before) {
  constexpr size_t kAllocatorCaches = 32 << 10;
  const Memory after;
  EXPECT_LE(after.own, before.own);
  EXPECT_LE(after.heap, before.heap + kAllocatorCaches);
}

TEST(Session, MemoryStaysFlatOverManyRuns) {
  const Session session(row_model(), {.threads = 2});
  const std::vector<Tensor> request = {random_tensor({2, 4}, 0)};
  session.run(request);
  const Memory before;
  for (int run = 0; run < 100'000; ++run) session.run(request);
  expect_flat(before);
}

TEST(Session, MemoryStaysFlatOverManyShapes) {
  const Session session(row_model(), {.threads = 2});
  // The largest come first, so that the arena has its full size and the plan cache is full.
  const auto run_rows = [&](int64_t most, int64_t least) {
    for (int64_t rows = most; rows > least; --rows) session.run(std::vector{Tensor::zeros(DType::kF32, {rows, 4})});
  };
  run_rows(1100, 1000);
  const Memory before;
  run_rows(1000, 0);
  expect_flat(before);
}

TEST(Session, GivesBackAllItsMemory) {
  const size_t before = allocated_bytes();
  Session(mixed_model()).run(std::vector{random_tensor({1, 3, 8, 8}, 0), Tensor::scalar(DType::kBool, 1)});
  EXPECT_EQ(allocated_bytes(), before);
}

TEST(Session, OutputsShareMemoryWithNothing) {
  Model model = empty_model();
  Builder b(*model.graph, nullptr, kOpset);
  Value* x = add_input(*model.graph, "x", {DType::kF32, {4}});
  Value* y = b.add("Neg", {x});
  for (Value* output : {x, y, y, b.reshape(y, {2, 2}), weights(b, {4})})
    model.graph->add_output({.name = "y" + std::to_string(model.graph->outputs().size())}, output);
  const Session session(std::move(model));
  const std::vector<Tensor> request = {random_tensor({4}, 0)};
  const std::vector<Tensor> runs[] = {session.run(request), session.run(request)};
  std::set<const std::byte*> places = {request[0].bytes()};
  for (const std::vector<Tensor>& outputs : runs) {
    for (const Tensor& output : outputs) EXPECT_TRUE(places.insert(output.bytes()).second);
  }
}

}  // namespace
}  // namespace strop::testing
