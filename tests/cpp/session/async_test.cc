#include "session/async.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/base.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <latch>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "base/cancel.h"
#include "ops/builder.h"
#include "support/tensors.h"

namespace strop::testing {
namespace {

constexpr int kOpset = 21;

/// Adds up `count` ones, in a loop.
Model counter() {
  const auto add_input = [](Graph& graph, const std::string& name, DType dtype) {
    const Fact scalar = {dtype, {}};
    Value* input = graph.add_input({.name = name, .declared = scalar});
    input->fact = scalar;
    return input;
  };
  const auto body = std::make_shared<Graph>();
  Builder inner(*body, nullptr, kOpset);
  add_input(*body, "i", DType::kI64);
  body->add_output({.name = "again"}, add_input(*body, "go", DType::kBool));
  Value* sum = add_input(*body, "sum", DType::kF32);
  body->add_output({.name = "next"}, inner.add("Add", {sum, inner.constant(Tensor::scalar(DType::kF32, 1))}));

  Model model;
  model.ir_version = 10;
  model.opsets = {{"", kOpset}};
  Builder b(*model.graph, nullptr, kOpset);
  Value* count = add_input(*model.graph, "count", DType::kI64);
  Value* yes = b.constant(Tensor::scalar(DType::kBool, 1));
  Value* zero = b.constant(Tensor::scalar(DType::kF32, 0));
  model.graph->add_output({.name = "total"}, b.add("Loop", {count, yes, zero}, {{"body", body}}));
  return model;
}

std::vector<Tensor> up_to(double count) { return {Tensor::scalar(DType::kI64, count)}; }

class Async : public ::testing::Test {
 protected:
  const Session session_{counter(), {.threads = 2}};
};

TEST_F(Async, EachFutureGetsItsOwnResult) {
  AsyncRunner runner(session_, 3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      std::vector<std::future<std::vector<Tensor>>> futures(50);
      for (int i = 0; i < 50; ++i) futures[i] = runner.run_async(up_to(i));
      for (int i = 0; i < 50; ++i) EXPECT_EQ(futures[i].get()[0].to_int(), i);
    });
  }
}

TEST_F(Async, AnErrorReachesTheCallerAndLaterRunsGoOn) {
  AsyncRunner runner(session_, 1);
  auto wrong = runner.run_async({Tensor::scalar(DType::kF32, 1)});
  runner.run_async(up_to(1), [](const auto&, const auto&) { throw std::runtime_error("on purpose"); });
  EXPECT_EQ(runner.run_async(up_to(3)).get()[0].to_int(), 3);
  EXPECT_THAT(error_of([&] { wrong.get(); }), ::testing::HasSubstr("input 'count' is float32"));
  EXPECT_THAT(error_of([&] { runner.run_async(up_to(1), nullptr); }), ::testing::HasSubstr("callback"));
  EXPECT_THAT(error_of([&] { AsyncRunner(session_, -1); }), ::testing::HasSubstr("runners"));
}

TEST_F(Async, UsesAllItsRunnersAndNoMore) {
  constexpr size_t kRunners = 3;
  std::latch all_busy(kRunners);
  std::mutex mutex;
  std::set<std::thread::id> threads;
  {
    AsyncRunner runner(session_, kRunners);
    for (size_t i = 0; i < 40; ++i) {
      runner.run_async(up_to(5), [&, i](const auto&, const auto&) {
        if (i < kRunners) all_busy.arrive_and_wait();
        const std::lock_guard lock(mutex);
        threads.insert(std::this_thread::get_id());
      });
    }
  }
  EXPECT_EQ(threads.size(), kRunners);
  EXPECT_FALSE(threads.contains(std::this_thread::get_id()));
}

TEST_F(Async, DestructionWaitsForRunsThatCallbacksStart) {
  std::atomic<int64_t> last = 0;
  AsyncRunner::Callback chain;
  {
    AsyncRunner runner(session_, 2);
    chain = [&](const std::vector<Tensor>& outputs, const std::exception_ptr&) {
      last = outputs.at(0).to_int();
      if (last < 30) runner.run_async(up_to(outputs[0].to_double() + 1), chain);
    };
    runner.run_async(up_to(1), chain);
  }
  EXPECT_EQ(last, 30);
}

TEST_F(Async, CancelEndsRunningAndWaitingRunsButNotLaterOnes) {
  AsyncRunner runner(session_, 1);
  auto endless = runner.run_async(up_to(1e18));
  auto waiting = runner.run_async(up_to(1));
  EXPECT_EQ(endless.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  runner.cancel();
  EXPECT_EQ(runner.run_async(up_to(2)).get()[0].to_int(), 2);
  EXPECT_THROW(endless.get(), Cancelled);
  EXPECT_THROW(waiting.get(), Cancelled);
}

TEST_F(Async, AForkedChildGetsRunnersOfItsOwn) {
  if (HWY_IS_TSAN) GTEST_SKIP() << "ThreadSanitizer allows no new thread after a fork";
  std::optional<AsyncRunner> runner(std::in_place, session_, 1);
  auto endless = runner->run_async(up_to(1e18));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const int64_t total = runner->run_async(up_to(3)).get()[0].to_int();
    runner.reset();
    _exit(total == 3 ? 0 : 1);
  }
  runner->cancel();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THROW(endless.get(), Cancelled);
}

}  // namespace
}  // namespace strop::testing
