#include "session/async.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/cancel.h"
#include "base/fork.h"
#include "base/limits.h"
#include "base/log.h"

namespace strop {

int default_runners(const Session& session) { return std::max(1, available_cores() - session.threads() + 1); }

namespace {

/// The waiting runs, and the threads that take them.
struct Queue {
  Queue(const Session& session, const std::atomic<uint64_t>& cancellations, int count)
      : session(session), cancellations(cancellations) {
    while (std::ssize(runners) < count) runners.emplace_back([this](const std::stop_token& stop) { serve(stop); });
  }

  struct Request {
    std::vector<Tensor> inputs;
    AsyncRunner::Callback done;
    /// How many times `cancel` had been called when this was given.
    uint64_t cancellations = 0;
  };

  /// Returns once it is asked to stop and the queue is empty.
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (arrived.wait(lock, stop, [&] { return !requests.empty(); })) {
      Request request = std::move(requests.front());
      requests.pop_front();
      lock.unlock();
      answer(std::move(request));
      lock.lock();
    }
  }

  void answer(Request request) const {
    std::vector<Tensor> outputs;
    std::exception_ptr error;
    try {
      const std::vector<Tensor> inputs = std::move(request.inputs);  // Released before the caller hears of the end.
      const CancelScope scope([&] { return request.cancellations != cancellations; });
      check_cancelled();
      outputs = session.run(inputs);
    } catch (...) {
      error = std::current_exception();
    }
    try {
      request.done(std::move(outputs), std::move(error));
    } catch (const std::exception& thrown) {
      log(LogLevel::kError, "the callback of an asynchronous run threw: {}", thrown.what());
    }
  }

  const Session& session;
  const std::atomic<uint64_t>& cancellations;
  std::mutex mutex;
  std::condition_variable_any arrived;
  std::deque<Request> requests;
  std::vector<std::jthread> runners;
};

}  // namespace

struct AsyncRunner::State {
  State(const Session& session, int runners)
      : queue([this, &session, runners] { return std::make_unique<Queue>(session, cancellations, runners); }) {}

  std::atomic<uint64_t> cancellations = 0;
  /// A forked child starts with an empty one: the runs given before are the parent's.
  PerProcess<Queue> queue;
};

AsyncRunner::AsyncRunner(const Session& session, int runners) {
  constexpr int kMaxRunners = 1024;
  if (runners < 0 || runners > kMaxRunners) fail("runners must be from 1 to {}, not {}", kMaxRunners, runners);
  state_ = std::make_unique<State>(session, runners > 0 ? runners : default_runners(session));
}

// The threads end while `state_` is whole, since a callback may still start a run.
AsyncRunner::~AsyncRunner() { state_->queue.get().runners.clear(); }

std::future<std::vector<Tensor>> AsyncRunner::run_async(std::vector<Tensor> inputs) {
  const auto promise = std::make_shared<std::promise<std::vector<Tensor>>>();
  std::future<std::vector<Tensor>> future = promise->get_future();
  run_async(std::move(inputs), [promise](std::vector<Tensor> outputs, std::exception_ptr error) {
    if (error) return promise->set_exception(std::move(error));
    promise->set_value(std::move(outputs));
  });
  return future;
}

void AsyncRunner::run_async(std::vector<Tensor> inputs, Callback done) {
  if (!done) fail("run_async needs a callback");
  Queue& queue = state_->queue.get();
  const std::lock_guard lock(queue.mutex);
  queue.requests.push_back({std::move(inputs), std::move(done), state_->cancellations});
  queue.arrived.notify_one();
}

void AsyncRunner::cancel() { ++state_->cancellations; }

}  // namespace strop
