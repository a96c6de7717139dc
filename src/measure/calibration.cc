#include "measure/calibration.h"

#include <algorithm>

#include "base/thread_pool.h"

namespace strop {
namespace {

// A width that every target has, so that the work does not depend on compiler flags.
using Lanes = float __attribute__((vector_size(16)));

constexpr size_t kUnitLanes = (16 << 10) / sizeof(Lanes);
constexpr size_t kSweptUnits = 1024;
constexpr int kPasses = 16;
// Longer than a scheduler's time slice.
constexpr double kLongestRun = 0.05;

/// Eight independent sums keep the arithmetic units busy, which makes the loop feel a neighbour on the same core.
[[gnu::noinline, gnu::aligned(64)]] void sum_squares(const Lanes* data) {
  Lanes sums[8] = {};
  for (size_t i = 0; i < kUnitLanes; i += 8) {
#pragma GCC unroll 8
    for (size_t k = 0; k < 8; ++k) sums[k] += data[i + k] * data[i + k];
  }
  [[maybe_unused]] volatile Lanes kept = sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

/// Cycles through `blocks` blocks of data.
Stream calibration(int threads, double run_seconds, size_t blocks) {
  const auto pool = std::make_shared<ThreadPool>(threads);
  const auto data = std::make_shared<std::vector<Lanes>>(blocks * kUnitLanes, Lanes{1, 1, 1, 1});
  return [=, position = size_t{0}](size_t runs, double seconds) mutable {
    Timing timing;
    for (const int64_t first = now_ns(); timing.seconds.size() < runs || seconds_since(first) < seconds;) {
      const int64_t start = now_ns();
      double units = 0;
      do {
        pool->run(threads, [&](int64_t task, int) {
          const size_t own = position + task * blocks / threads;
          for (int pass = 0; pass < kPasses; ++pass) sum_squares(&(*data)[(own + pass) % blocks * kUnitLanes]);
        });
        position += kPasses;
        ++units;
      } while (seconds_since(start) < std::min(run_seconds, kLongestRun));
      timing.seconds.push_back(seconds_since(start) / units);
    }
    return timing;
  };
}

}  // namespace

Stream compute_calibration(int threads, double run_seconds) { return calibration(threads, run_seconds, 1); }
Stream memory_calibration(int threads, double run_seconds) { return calibration(threads, run_seconds, kSweptUnits); }

}  // namespace strop
