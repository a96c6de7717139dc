#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace strop::blackbox {

/// A weighted sum of unknowns that was observed to be `value`, with the standard error `error`.
struct Equation {
  std::vector<std::pair<size_t, double>> terms;
  double value = 0;
  double error = 1;
};

struct Solution {
  std::vector<double> values;
  /// Standard errors, as if no bound held.
  std::vector<double> errors;
  /// The sum of the squared residuals, each over its error.
  double misfit = 0;
};

/// Weighted least squares with no unknown below zero, by Lawson and Hanson's active-set method.
Solution solve_non_negative(const std::vector<Equation>& equations, size_t unknowns);

}  // namespace strop::blackbox
