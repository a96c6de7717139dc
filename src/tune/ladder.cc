#include "tune/ladder.h"

#include <algorithm>
#include <cmath>

namespace strop::tuning {
namespace {

// A part must get this much faster, since its time is noisy.
constexpr double kWorthwhile = 0.9;
constexpr double kLeastSquaredError = 1e-30;

}  // namespace

std::vector<Rung> build_ladder(const std::vector<Forecast>& forecasts) {
  std::vector<Rung> rungs = {{Assignment(forecasts[0].seconds.size())}};
  while (true) {
    Rung next = rungs.back();
    double best_value = 0;
    size_t best_part = 0, best_precision = 0;
    for (size_t part = 0; part < next.assignment.size(); ++part) {
      const Forecast& now = forecasts[next.assignment[part]];
      for (size_t precision = 1; precision < forecasts.size(); ++precision) {
        const Forecast& then = forecasts[precision];
        if (!(then.seconds[part] < now.seconds[part] * kWorthwhile)) continue;
        const double added = std::pow(then.errors[part], 2) - std::pow(now.errors[part], 2);
        const double value = (now.seconds[part] - then.seconds[part]) / std::max(added, kLeastSquaredError);
        if (!(value > best_value)) continue;
        best_value = value;
        best_part = part;
        best_precision = precision;
      }
    }
    if (best_value == 0) return rungs;
    next.assignment[best_part] = best_precision;
    next.error = 0;
    for (size_t part = 0; part < next.assignment.size(); ++part)
      next.error = std::hypot(next.error, forecasts[next.assignment[part]].errors[part]);
    rungs.push_back(std::move(next));
  }
}

}  // namespace strop::tuning
