#include "base/thread_pool.h"

#include <hwy/detect_compiler_arch.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "base/fork.h"
#include "base/solo.h"
#include "base/trace.h"

namespace strop {
namespace {

// Waking a sleeper takes some 50 us, and few kernels leave a longer gap than this.
constexpr int64_t kPollNs = 200'000;

// The job word: a count of jobs so far, whether the latest may still be joined, and the workers inside it.
constexpr uint64_t kNextJob = uint64_t{1} << 32;
constexpr uint64_t kOpen = uint64_t{1} << 31;
constexpr uint64_t kWorkersInside = kOpen - 1;

void relax() {
#if HWY_ARCH_X86
  __builtin_ia32_pause();
#elif HWY_ARCH_ARM
  asm volatile("yield");
#endif
}

/// Polls `done` for up to `kPollNs`, and returns its last answer.
template <typename Predicate>
bool poll(const Predicate& done) {
  for (int64_t deadline = 0;;) {
    for (int i = 0; i < 256; ++i) {
      if (done()) return true;
      relax();
    }
    if (deadline == 0) deadline = now_ns() + kPollNs;
    if (now_ns() > deadline) return false;
  }
}

/// The tasks that are left of one thread's share.
class alignas(64) TaskRange {
 public:
  void reset(const Share& share) { ends_.store(share.begin << 32 | share.end, std::memory_order_relaxed); }

  /// Returns -1 when there is none.
  int64_t take(bool from_front) {
    uint64_t ends = ends_.load(std::memory_order_relaxed);
    for (;;) {
      const uint64_t begin = ends >> 32;
      const uint64_t end = ends & 0xFFFFFFFF;
      if (begin >= end) return -1;
      if (ends_.compare_exchange_weak(ends, from_front ? ends + (uint64_t{1} << 32) : ends - 1,
                                      std::memory_order_relaxed)) {
        return static_cast<int64_t>(from_front ? begin : end - 1);
      }
    }
  }

 private:
  std::atomic<uint64_t> ends_ = 0;
};

class Workers {
 public:
  using Trampoline = void (*)(const void* closure, int64_t index, int thread);

  explicit Workers(int threads) : ranges_(threads) {}

  ~Workers() {
    {
      const std::lock_guard lock(sleep_mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void start() {
    for (size_t thread = 1; thread < ranges_.size(); ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  }

  /// Returns false, with nothing done, if another caller has the workers.
  bool try_run(int64_t count, const void* closure, Trampoline call) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    closure_ = closure;
    call_ = call;
    for (size_t i = 0; i < ranges_.size(); ++i)
      ranges_[i].reset(Share(count, std::ssize(ranges_), static_cast<int64_t>(i)));
    job_.fetch_add(kNextJob | kOpen);
    if (sleepers_.load() > 0) {
      const std::lock_guard lock(sleep_mutex_);
      wake_.notify_all();
    }
    work(0);
    // Workers that have not joined by now are not waited for.
    job_.fetch_and(~kOpen);
    while (!poll([&] { return (job_.load(std::memory_order_acquire) & kWorkersInside) == 0; }))
      std::this_thread::yield();
    taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  void work(size_t thread) {
    for (size_t i = 0; i < ranges_.size(); ++i) {
      TaskRange& range = ranges_[(thread + i) % ranges_.size()];
      for (int64_t task = 0; (task = range.take(i == 0)) >= 0;) call_(closure_, task, static_cast<int>(thread));
    }
  }

  void serve(size_t thread) {
    for (uint64_t last_job = 0;;) {
      uint64_t job = 0;
      const auto has_news = [&] { return (job = job_.load()) / kNextJob != last_job; };
      if (!poll(has_news)) {
        std::unique_lock lock(sleep_mutex_);
        ++sleepers_;
        wake_.wait(lock, [&] { return stopping_ || has_news(); });
        --sleepers_;
        if (stopping_) return;
      }
      while ((job & kOpen) != 0 && !job_.compare_exchange_weak(job, job + 1)) {
      }
      last_job = job / kNextJob;
      if ((job & kOpen) != 0) {
        work(thread);
        job_.fetch_sub(1, std::memory_order_release);
      }
    }
  }

  alignas(64) std::atomic<uint64_t> job_ = 0;
  const void* closure_ = nullptr;
  Trampoline call_ = nullptr;
  std::vector<TaskRange> ranges_;

  alignas(64) std::atomic<bool> taken_ = false;
  std::atomic<int> sleepers_ = 0;
  std::mutex sleep_mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace

class ThreadPool::Team : public PerProcess<Workers> {
 public:
  explicit Team(int threads)
      : PerProcess([threads] {
          auto workers = std::make_unique<Workers>(threads);
          workers->start();
          return workers;
        }) {}
};

ThreadPool::ThreadPool(int threads)
    : threads_(threads), team_(threads > 1 ? std::make_unique<Team>(threads) : nullptr) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int64_t count, const void* closure, Trampoline call) {
  if (team_ && count > 1 && !SoloScope::applies() && team_->get().try_run(count, closure, call)) return;
  for (int64_t index = 0; index < count; ++index) call(closure, index, 0);
}

}  // namespace strop
