#pragma once

#include <exception>
#include <functional>
#include <vector>

#include "base/limits.h"
#include "base/thread_pool.h"

namespace strop::quant {

/// Threads for tasks that allocate, and so may throw.
class Crew {
 public:
  /// 0 takes every core.
  explicit Crew(int threads) : pool_(threads > 0 ? threads : available_cores()) {}

  int threads() const { return pool_.threads(); }

  void run(size_t count, const std::function<void(size_t)>& task) {
    std::vector<std::exception_ptr> faults(pool_.threads());
    pool_.run(static_cast<int64_t>(count), [&](int64_t i, int thread) {
      try {
        if (!faults[thread]) task(i);
      } catch (...) {
        faults[thread] = std::current_exception();
      }
    });
    for (const std::exception_ptr& fault : faults) {
      if (fault) std::rethrow_exception(fault);
    }
  }

 private:
  ThreadPool pool_;
};

}  // namespace strop::quant
