#pragma once

#include <mutex>
#include <span>
#include <string>

#include "serve/protocol.h"

namespace strop::serve {

/// The four moments of a run.
struct RunTimes {
  Clock::time_point start, inputs_ready, computed, outputs_ready;
};

/// The counts for one version of a model, which go on when it is replaced. Any thread may call anything.
class Counters {
 public:
  Counters(std::string name, std::string version) : totals_{std::move(name), std::move(version)} {}

  void add_pending(int change);
  void add_failure(Clock::time_point arrival);
  /// One run, of requests that came at `arrivals`.
  void add_run(int64_t rows, std::span<const Clock::time_point> arrivals, const RunTimes& times);
  ModelStatistics read() const;

 private:
  mutable std::mutex mutex_;
  ModelStatistics totals_;
};

/// In Prometheus's text format, under Triton's names.
std::string format_metrics(std::span<const ModelStatistics> models);
/// The two lines that come before a metric's samples.
std::string metric_header(std::string_view name, std::string_view type, std::string_view help);

}  // namespace strop::serve
