#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "measure/evidence.h"

namespace strop {

struct Sweep {
  /// `batch`, `threads`, `streams` (or `concurrency`), or the name of a dimension.
  std::string parameter;
  std::vector<int> values;

  /// Takes `batch=1,2,4`.
  static Sweep parse(std::string_view text);
};

struct Point {
  int value = 0;
  Throughput throughput;
  /// Set where the value is the batch size.
  std::optional<double> items_per_second;
};

struct SweepResult {
  std::string parameter;
  std::vector<Point> points;
};

/// Fails unless the model can take every value, so that a mistake shows before anything is measured.
void check_sweep(const Subject& subject, const Sweep& sweep);
/// Everything but the parameter stays as in `subject` and `streams`.
SweepResult run_sweep(const Subject& subject, int streams, const Sweep& sweep, const Schedule& schedule);

}  // namespace strop
