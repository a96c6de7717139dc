#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace strop {

struct Percentile {
  int percent = 0;
  /// Absent where the sample is too small to say.
  std::optional<double> seconds;
};

struct Latency {
  size_t runs = 0;
  double mean = 0;
  double min = 0;
  double max = 0;
  /// P50, P90, P95 and P99.
  std::vector<Percentile> percentiles;
};

/// The smallest sample that has five values above the percentile. With fewer, a single outlier decides it.
size_t samples_needed(int percent);

/// Percentiles are by nearest rank, so each is a time that was seen. `seconds` must not be empty.
Latency summarize_latency(std::vector<double> seconds);

}  // namespace strop
