#include "measure/latency.h"

#include <algorithm>
#include <numeric>

#include "base/shape.h"

namespace strop {

size_t samples_needed(int percent) {
  constexpr int64_t kValuesAbove = 5;
  return ceil_div(100 * kValuesAbove, 100 - percent);
}

Latency summarize_latency(std::vector<double> seconds) {
  std::sort(seconds.begin(), seconds.end());
  Latency latency{.runs = seconds.size(),
                  .mean = std::accumulate(seconds.begin(), seconds.end(), 0.0) / static_cast<double>(seconds.size()),
                  .min = seconds.front(),
                  .max = seconds.back()};
  for (const int percent : {50, 90, 95, 99}) {
    Percentile& percentile = latency.percentiles.emplace_back(Percentile{percent});
    if (seconds.size() >= samples_needed(percent)) {
      percentile.seconds = seconds[ceil_div(std::ssize(seconds) * percent, 100) - 1];
    }
  }
  return latency;
}

}  // namespace strop
