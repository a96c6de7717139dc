#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "measure/statistics.h"

namespace strop {

struct Percentile {
  int percent = 0;
  /// Absent where the sample is too small to say.
  std::optional<double> seconds;
  std::optional<Bounds> interval;
};

struct Histogram {
  /// One more than the counts, evenly spaced in the logarithm.
  std::vector<double> edges;
  std::vector<size_t> counts;
};

/// Intervals are at 95% confidence.
struct Latency {
  size_t runs = 0;
  double mean = 0;
  std::optional<Bounds> mean_interval;
  double min = 0;
  double max = 0;
  /// P50, P90, P95 and P99.
  std::vector<Percentile> percentiles;
  Histogram histogram;
};

/// The smallest sample that has five values above the percentile. With fewer, a single outlier decides it.
size_t samples_needed(int percent);

/// Percentiles are by nearest rank, so each is a time that was seen. `seconds` must not be empty, and is in the order
/// of the runs: neighbours are alike, so intervals come from the differences between long stretches.
Latency summarize_latency(std::vector<double> seconds);

}  // namespace strop
