#pragma once

#include <cstddef>
#include <vector>

namespace strop::tuning {

/// A precision for each part of a model, as a position in the list of precisions. 0 is exact.
using Assignment = std::vector<size_t>;

/// What one precision is expected to do to each part. An infinite error rules a part out.
struct Forecast {
  std::vector<double> seconds;
  std::vector<double> errors;
};

struct Rung {
  Assignment assignment;
  double error = 0;
};

/// From exact to fastest. Each rung changes the one part that saves the most time for the error that it adds.
std::vector<Rung> build_ladder(const std::vector<Forecast>& forecasts);

}  // namespace strop::tuning
