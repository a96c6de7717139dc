#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/served_model.h"

namespace strop::serve {

/// A model and its queue. All but the model belongs to the `Scheduler`.
class Lane {
 public:
  explicit Lane(std::unique_ptr<const ServedModel> model) : model_(std::move(model)) {}
  const ServedModel& model() const { return *model_; }

 private:
  friend class Scheduler;

  std::unique_ptr<const ServedModel> model_;
  std::deque<Job> waiting_;
  std::atomic<int> running_ = 0;
  /// Inputs of up to this size are known to take less time than a hand-over to another thread is worth.
  size_t quick_bytes_ = 0;
  double seconds_per_byte_ = 0;
};

/// Shares a number of cores among the requests for all models, in the order in which they came.
///
/// A run that is alone spreads over every core, for the least latency. Once there is a request for each core, each gets
/// a run of its own, which spares the cores from waiting for each other after every kernel.
class Scheduler {
 public:
  explicit Scheduler(int cores);
  ~Scheduler();

  /// Calls `job.done` once, perhaps before it returns.
  void submit(const std::shared_ptr<Lane>& lane, Job job);

  void begin_drain();
  void finish_drain(Clock::time_point deadline);

 private:
  using Lock = std::unique_lock<std::mutex>;

  bool may_start(const Lane& lane) const;
  /// When the first request of `lane` has waited long enough for others.
  Clock::time_point due(const Lane& lane) const;
  std::vector<Job> take_batch(const std::shared_ptr<Lane>& lane);
  /// Releases `lock` for the run and the callbacks.
  void run(Lock& lock, std::shared_ptr<Lane> lane, std::vector<Job> batch);
  void run_batches();
  void expire_requests();
  void retire(size_t jobs);

  const int cores_;
  std::mutex mutex_;
  std::condition_variable work_, expiry_, drained_;
  /// Those in which a request waits.
  std::list<std::shared_ptr<Lane>> lanes_;
  std::atomic<int> running_ = 0;
  size_t unanswered_ = 0;
  Clock::time_point next_expiry_ = Clock::time_point::max();
  bool draining_ = false;
  bool stopping_ = false;
  std::atomic<bool> cancelled_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace strop::serve
