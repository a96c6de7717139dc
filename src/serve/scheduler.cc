#include "serve/scheduler.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/solo.h"
#include "base/text.h"

namespace strop::serve {
namespace {

using namespace std::chrono_literals;

// Handing a request to another thread and back takes two wake-ups, of tens of microseconds each.
constexpr Clock::duration kQuickRun = 200us;
// Merging saves a run's fixed costs, which matter little in a longer run, and makes the first request wait for the
// rest.
constexpr double kAutomaticRunSeconds = 0.01;
// Asking whether a client has gone is a system call, and few leave sooner.
constexpr Clock::duration kPatience = 50ms;

constexpr Clock::time_point kNever = Clock::time_point::max();

void answer(Job& job, InferResponse response) {
  job.inputs.clear();  // They may borrow from what the callback frees.
  std::exchange(job.done, nullptr)(std::move(response));
}

void turn_away(const Lane& lane, Job& job, std::string why) {
  answer(job, lane.model().failure({Status::kUnavailable, std::move(why)}, job.arrival));
}

void wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Clock::time_point until) {
  if (until == kNever) return signal.wait(lock);
  signal.wait_until(lock, until);
}

}  // namespace

Scheduler::Scheduler(int cores) : cores_(cores) {
  for (int i = 0; i < cores; ++i) threads_.emplace_back([this] { run_batches(); });
  threads_.emplace_back([this] { expire_requests(); });
}

Scheduler::~Scheduler() {
  begin_drain();
  finish_drain(Clock::now());
  Lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  work_.notify_all();
  expiry_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Scheduler::submit(const std::shared_ptr<Lane>& lane, Job job) {
  const QueuePolicy& policy = lane->model().policy();
  Lock lock(mutex_);
  if (draining_ || lane->waiting_.size() >= policy.length) {
    std::string why =
        draining_ ? "the server is shutting down"
                  : fmt::format("the server is overloaded: the queue of {} is full", plural(policy.length, "request"));
    lock.unlock();
    return turn_away(*lane, job, std::move(why));
  }
  ++unanswered_;
  const bool is_held = job.mergeable && policy.max_wait > 0s;
  if (job.bytes < lane->quick_bytes_ && lane->waiting_.empty() && !is_held) {
    std::vector<Job> batch;
    batch.push_back(std::move(job));
    return run(lock, lane, std::move(batch));
  }
  if (job.deadline < next_expiry_) {
    next_expiry_ = job.deadline;
    expiry_.notify_one();
  }
  if (lane->waiting_.empty()) lanes_.push_back(lane);
  lane->waiting_.push_back(std::move(job));
  lane->model().counters().add_pending(1);
  const bool wake = may_start(*lane);
  lock.unlock();
  if (wake) work_.notify_one();
}

bool Scheduler::may_start(const Lane& lane) const {
  return running_ < cores_ && (lane.running_ == 0 || running_ + std::ssize(lane.waiting_) >= cores_);
}

Clock::time_point Scheduler::due(const Lane& lane) const {
  const QueuePolicy& policy = lane.model().policy();
  const Job& first = lane.waiting_.front();
  if (policy.max_wait == 0s || draining_ || lane.waiting_.size() >= policy.length) return first.arrival;
  Clock::time_point time = kNever;
  for (const Job& job : lane.waiting_) {
    // A client's own deadline shortens the wait, and leaves time for the run.
    time = std::min(time, job.arrival + std::min(policy.max_wait, (job.deadline - job.arrival) / 2));
  }
  int64_t rows = 0;
  for (const Job& job : lane.waiting_) {
    if (!job.mergeable) return first.arrival;
    if (can_merge(first, job)) rows += job.rows;
  }
  return rows >= policy.max_batch ? first.arrival : time;
}

std::vector<Job> Scheduler::take_batch(const std::shared_ptr<Lane>& lane) {
  const QueuePolicy& policy = lane->model().policy();
  std::deque<Job>& waiting = lane->waiting_;
  // With a request for each idle core, they are shared out, unless the user asked to wait for full batches.
  const int64_t idle = cores_ - running_;
  const int64_t most =
      policy.max_wait == 0s && std::ssize(waiting) >= idle ? ceil_div(std::ssize(waiting), idle) : std::ssize(waiting);
  std::vector<Job> batch;
  int64_t rows = 0;
  size_t bytes = 0;
  for (auto job = waiting.begin(); job != waiting.end() && std::ssize(batch) < most;) {
    if (!batch.empty()) {
      const double seconds = static_cast<double>(bytes + job->bytes) * lane->seconds_per_byte_;
      if (!batch[0].mergeable || rows >= policy.max_batch || (policy.automatic && seconds > kAutomaticRunSeconds))
        break;
      if (rows + job->rows > policy.max_batch || !can_merge(batch[0], *job)) {
        ++job;
        continue;
      }
    }
    rows += job->rows;
    bytes += job->bytes;
    batch.push_back(std::move(*job));
    job = waiting.erase(job);
  }
  lane->model().counters().add_pending(-static_cast<int>(batch.size()));
  if (waiting.empty()) lanes_.remove(lane);
  return batch;
}

void Scheduler::run(Lock& lock, std::shared_ptr<Lane> lane, std::vector<Job> batch) {
  const size_t taken = batch.size();
  ++running_;
  ++lane->running_;
  lock.unlock();

  const Clock::time_point start = Clock::now();
  size_t bytes = 1;
  for (Job& job : batch) {
    if (start >= job.deadline) {
      turn_away(*lane, job, "the request's time ran out before it could run");
    } else if (start - job.arrival > kPatience && job.abandoned && job.abandoned()) {
      turn_away(*lane, job, "the client closed the connection while the request waited");
    } else {
      bytes += job.bytes;
    }
  }
  std::erase_if(batch, [](const Job& job) { return !job.done; });
  std::vector<InferResponse> responses;
  {
    const CancelScope cancel([this] { return cancelled_.load(std::memory_order_relaxed); });
    const SoloScope solo([&] { return lane->running_ > 1 || running_ >= cores_; });
    responses = lane->model().run(batch);
  }
  const Clock::duration time = Clock::now() - start;

  // The core is free before the client hears, or its next request would find the model busy.
  lock.lock();
  --running_;
  --lane->running_;
  if (!responses.empty() && responses[0].outcome.ok()) {
    lane->seconds_per_byte_ = std::chrono::duration<double>(time).count() / static_cast<double>(bytes);
    if (time > kQuickRun) lane->quick_bytes_ = std::min(lane->quick_bytes_, bytes / 2);
    if (time <= kQuickRun && lane->model().is_predictable()) lane->quick_bytes_ = std::max(lane->quick_bytes_, bytes);
  }
  // The callbacks may take a while, as when they write JSON.
  if (!lanes_.empty()) work_.notify_one();
  lock.unlock();
  for (size_t i = 0; i < batch.size(); ++i) answer(batch[i], std::move(responses[i]));
  batch.clear();
  lane.reset();  // This may free a model that was replaced.
  lock.lock();
  retire(taken);
}

void Scheduler::retire(size_t jobs) {
  unanswered_ -= jobs;
  if (unanswered_ == 0 && draining_) drained_.notify_all();
}

void Scheduler::run_batches() {
  Lock lock(mutex_);
  while (!stopping_) {
    const auto first_due = [&] {
      std::pair<std::shared_ptr<Lane>, Clock::time_point> best = {nullptr, kNever};
      for (const std::shared_ptr<Lane>& lane : lanes_) {
        if (const Clock::time_point time = may_start(*lane) ? due(*lane) : kNever; time < best.second)
          best = {lane, time};
      }
      return best;
    };
    auto [lane, time] = first_due();
    if (time > Clock::now()) {
      lane.reset();
      wait(work_, lock, time);
      continue;
    }
    std::vector<Job> batch = take_batch(lane);
    if (!lanes_.empty() && running_ + 1 < cores_) work_.notify_one();
    run(lock, std::move(lane), std::move(batch));
  }
}

/// Runners may all be busy for long, so this has a thread of its own.
void Scheduler::expire_requests() {
  Lock lock(mutex_);
  while (!stopping_) {
    const Clock::time_point now = Clock::now();
    std::vector<std::pair<std::shared_ptr<Lane>, Job>> expired;
    next_expiry_ = kNever;
    for (const std::shared_ptr<Lane>& lane : lanes_) {
      for (auto job = lane->waiting_.begin(); job != lane->waiting_.end();) {
        if (job->deadline > now && !cancelled_) {
          next_expiry_ = std::min(next_expiry_, (job++)->deadline);
          continue;
        }
        expired.emplace_back(lane, std::move(*job));
        job = lane->waiting_.erase(job);
        lane->model().counters().add_pending(-1);
      }
    }
    if (expired.empty()) {
      wait(expiry_, lock, next_expiry_);
      continue;
    }
    lanes_.remove_if([](const std::shared_ptr<Lane>& lane) { return lane->waiting_.empty(); });
    const size_t count = expired.size();
    lock.unlock();
    for (auto& [lane, job] : expired) {
      const std::string waited = format_seconds(std::chrono::duration<double>(now - job.arrival).count());
      turn_away(
          *lane, job,
          cancelled_ ? "the server is shutting down" : "the server is overloaded: the request waited for " + waited);
    }
    expired.clear();
    lock.lock();
    retire(count);
  }
}

void Scheduler::begin_drain() {
  const Lock lock(mutex_);
  draining_ = true;
  work_.notify_all();
}

void Scheduler::finish_drain(Clock::time_point deadline) {
  Lock lock(mutex_);
  const auto is_empty = [&] { return unanswered_ == 0; };
  if (drained_.wait_until(lock, deadline, is_empty)) return;
  cancelled_ = true;
  expiry_.notify_one();
  drained_.wait(lock, is_empty);
}

}  // namespace strop::serve
