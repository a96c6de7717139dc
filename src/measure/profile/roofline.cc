#include "measure/profile/roofline.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "base/limits.h"
#include "base/memory.h"
#include "base/thread_pool.h"
#include "measure/workload.h"

namespace strop {
namespace {

// More than a process can expect of a last-level cache, and less than any current second-level one.
constexpr size_t kMemoryBytes = size_t{256} << 20;
constexpr size_t kCacheBytes = size_t{192} << 10;
constexpr int kCachePasses = 50;
// Rounds are short, so that most are not interrupted.
constexpr int kRounds = 32;

/// The bytes a second of the median round, in which each thread calls `sweep` to move `bytes`.
double median_rate(ThreadPool& pool, size_t bytes, const std::function<void(int64_t part, int round)>& sweep) {
  std::vector<double> rates;
  for (int round = 0; round < kRounds; ++round) {
    const int64_t start = now_ns();
    pool.run(pool.threads(), [&](int64_t part, int) { sweep(part, round); });
    rates.push_back(static_cast<double>(bytes) * pool.threads() / seconds_since(start));
  }
  std::ranges::sort(rates);
  return rates[kRounds / 2];
}

/// Reads zeros with the C library's vector code. The volatiles keep each call from being merged or dropped.
void read_all(const std::byte* zeros, size_t bytes) {
  const std::byte* volatile start = zeros;
  [[maybe_unused]] const void* volatile found = std::memchr(start, 1, bytes);
}

}  // namespace

bool Roofline::is_compute_bound(const Cost& cost) const {
  return cost.flops / flops_per_second > cost.bytes / bytes_per_second;
}

double Roofline::least_seconds(const Cost& cost) const {
  return std::max(cost.flops / flops_per_second, cost.bytes / bytes_per_second);
}

Roofline measure_roofline(int threads) {
  ThreadPool pool(std::min(threads, available_cores()));
  // All at once, since two threads of one core share its arithmetic units.
  std::vector<double> peaks(pool.threads());
  pool.run(pool.threads(), [&](int64_t part, int) { peaks[part] = measure_peak_flops(); });

  // Each round takes the slices that were touched longest ago.
  const int slices = kRounds * pool.threads();
  const size_t bytes = std::min(kMemoryBytes, (memory_limit() - allocated_bytes()) / 2) / slices;
  const std::shared_ptr<std::byte> block = allocate(bytes * slices);
  const auto slice = [&](int64_t part, int round) { return block.get() + (part * kRounds + round) * bytes; };
  pool.run(pool.threads(), [&](int64_t part, int) { std::memset(slice(part, 0), 0, bytes * kRounds); });

  const double reading =
      median_rate(pool, bytes, [&](int64_t part, int round) { read_all(slice(part, round), bytes); });
  const double copying = median_rate(pool, bytes, [&](int64_t part, int round) {
    std::memcpy(slice(part, round), slice(part, round) + bytes / 2, bytes / 2);
  });
  const size_t cached = std::min(kCacheBytes, bytes);
  const double rereading = median_rate(pool, cached * kCachePasses, [&](int64_t part, int) {
    for (int pass = 0; pass < kCachePasses; ++pass) read_all(slice(part, 0), cached);
  });
  return {std::accumulate(peaks.begin(), peaks.end(), 0.0), std::max(reading, copying), rereading};
}

}  // namespace strop
