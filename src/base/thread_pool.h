#pragma once

#include <cstdint>
#include <memory>

namespace strop {

/// A fork-join pool. Each thread starts on its own contiguous share of the tasks, so that consecutive kernels find
/// their rows in the same core's cache, and then steals from the ends of the others' shares.
///
/// Workers poll for a fraction of a millisecond after a job, which bridges the gap between kernels, and then sleep.
/// They inherit the creator's affinity.
class ThreadPool {
 public:
  /// `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  /// Calls `task(index, thread)` for each index below `count`; `task` must not throw. While another caller has the
  /// workers, all tasks run on this one, as thread 0.
  template <typename Task>
  void run(int64_t count, const Task& task) {
    if (count == 1) return task(0, 0);
    run(count, &task,
        [](const void* closure, int64_t index, int thread) { (*static_cast<const Task*>(closure))(index, thread); });
  }

 private:
  using Trampoline = void (*)(const void* closure, int64_t index, int thread);
  class Team;

  void run(int64_t count, const void* closure, Trampoline call);

  int threads_;
  std::unique_ptr<Team> team_;
};

/// The half-open range that part `index` gets when `total` is cut into `parts` nearly equal ones.
struct Share {
  Share(int64_t total, int64_t parts, int64_t index) : begin(total * index / parts), end(total * (index + 1) / parts) {}
  int64_t size() const { return end - begin; }
  /// Cuts this range in the same way.
  Share part(int64_t parts, int64_t index) const {
    return between(begin + size() * index / parts, begin + size() * (index + 1) / parts);
  }
  static Share between(int64_t begin, int64_t end) {
    Share share(end, 1, 0);
    share.begin = begin;
    return share;
  }

  int64_t begin;
  int64_t end;
};

}  // namespace strop
