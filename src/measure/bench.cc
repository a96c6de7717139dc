#include "measure/bench.h"

#include <fstream>

#include "base/error.h"
#include "base/memory.h"

namespace strop {
namespace {

/// Not from `getrusage`, whose figure a process inherits from the parent that started it.
size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (size_t kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes << 10;
  }
  fail("cannot read the peak memory from /proc/self/status");
}

}  // namespace

BenchReport bench(const Workload& workload, const Schedule& schedule) {
  LoadedWorkload loaded = load(workload);
  BenchReport report{.setup = loaded.setup,
                     .load_seconds = loaded.load_seconds,
                     .first_result_seconds = loaded.load_seconds + loaded.time_run()};
  // Read before the samples pile up, which for a tiny model would outweigh it.
  report.peak_resident_bytes = peak_resident_bytes();

  std::vector<double> samples;
  report.warmup_runs = follow(schedule, loaded, [&] { return samples.emplace_back(loaded.time_run()); });
  report.latency = summarize_latency(std::move(samples));
  report.runs_per_second = 1 / report.latency.mean;

  const size_t with_session = allocated_bytes();
  { const Session released = std::move(loaded.session); }
  report.session_bytes = with_session - std::min(with_session, allocated_bytes());
  return report;
}

}  // namespace strop
