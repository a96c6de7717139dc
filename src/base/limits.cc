#include "base/limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>

#include "base/cgroup.h"
#include "base/error.h"

namespace strop {
namespace {

const CgroupLimits& container() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

size_t default_memory_limit() {
  if (const char* text = std::getenv("STROP_MAX_MEMORY_MB")) {
    char* end = nullptr;
    const double megabytes = std::strtod(text, &end);
    if (*end != '\0' || !(megabytes > 0 && megabytes < 1e12)) {
      fail("STROP_MAX_MEMORY_MB is '{}', but must be a positive number", text);
    }
    return static_cast<size_t>(megabytes * (1 << 20));
  }
  const auto machine = static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return static_cast<size_t>(std::min(machine, container().memory_bytes.value_or(machine)));
}

std::atomic<size_t>& current_memory_limit() {
  static std::atomic<size_t> limit = default_memory_limit();
  return limit;
}

}  // namespace

size_t memory_limit() { return current_memory_limit().load(std::memory_order_relaxed); }
void set_memory_limit(size_t bytes) { current_memory_limit() = bytes; }

int available_cores() {
  cpu_set_t allowed;
  const auto cores = static_cast<double>(
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN));
  // A quota of 1.5 cores gets one thread: a second would be throttled while the first waits for it.
  return static_cast<int>(std::clamp(std::floor(container().cores.value_or(cores)), 1.0, cores));
}

}  // namespace strop
