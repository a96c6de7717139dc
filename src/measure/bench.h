#pragma once

#include <string>

#include "measure/latency.h"
#include "measure/workload.h"

namespace strop {

struct BenchReport {
  Setup setup;
  double load_seconds = 0;
  /// From the start of loading to the end of the first run.
  double first_result_seconds = 0;
  size_t warmup_runs = 0;
  Latency latency;
  /// For one caller that runs back to back.
  double runs_per_second = 0;
  /// The weights and buffers that the session holds between runs.
  size_t session_bytes = 0;
  /// The most that the whole process has had resident, up to the first result.
  size_t peak_resident_bytes = 0;
};

BenchReport bench(const Workload& workload, const Schedule& schedule);

std::string to_text(const BenchReport& report);
std::string to_json(const BenchReport& report);

}  // namespace strop
