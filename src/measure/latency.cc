#include "measure/latency.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"

namespace strop {
namespace {

constexpr size_t kStretches = 10;
constexpr size_t kBins = 64;
// The clock's resolution.
constexpr double kShortestTime = 1e-9;

/// How far a 95% interval reaches, by the method of batch means.
template <typename Statistic>
double reach_of(std::span<const double> seconds, Statistic statistic) {
  std::vector<double> values;
  for (size_t i = 0; i < kStretches; ++i) {
    const size_t begin = seconds.size() * i / kStretches;
    values.push_back(statistic(seconds.subspan(begin, seconds.size() * (i + 1) / kStretches - begin)));
  }
  return student_t(Confidence::k95, kStretches - 1) * standard_error(values);
}

/// Woodruff's interval: that of the share of runs up to `value`, read back through the sorted times.
Bounds percentile_interval(std::span<const double> seconds, std::span<const double> sorted, double share,
                           double value) {
  const auto count = static_cast<double>(sorted.size());
  const double if_independent = student_t(Confidence::k95, count - 1) * std::sqrt(share * (1 - share) / count);
  const double as_seen = reach_of(seconds, [&](std::span<const double> stretch) {
    return static_cast<double>(std::ranges::count_if(stretch, [&](double time) { return time <= value; })) /
           static_cast<double>(stretch.size());
  });
  const double reach = std::max(if_independent, as_seen);
  const auto at = [&](double rank) { return sorted[static_cast<size_t>(std::clamp(rank, 1.0, count)) - 1]; };
  return {at(std::floor(count * (share - reach))), at(std::ceil(count * (share + reach)) + 1)};
}

Histogram histogram_of(std::span<const double> sorted) {
  const double low = std::max(sorted.front(), kShortestTime);
  const double high = std::max(sorted.back(), low + kShortestTime);
  Histogram histogram{.edges = {low}};
  auto begin = sorted.begin();
  for (size_t bin = 1; bin <= kBins; ++bin) {
    const double edge = bin == kBins ? high : low * std::pow(high / low, static_cast<double>(bin) / kBins);
    const auto end = std::upper_bound(begin, sorted.end(), edge);
    histogram.edges.push_back(edge);
    histogram.counts.push_back(end - begin);
    begin = end;
  }
  return histogram;
}

}  // namespace

size_t samples_needed(int percent) {
  constexpr int64_t kValuesAbove = 5;
  return ceil_div(100 * kValuesAbove, 100 - percent);
}

Latency summarize_latency(std::vector<double> seconds) {
  std::vector<double> sorted = seconds;
  std::sort(sorted.begin(), sorted.end());
  Latency latency{.runs = sorted.size(),
                  .mean = mean(sorted),
                  .min = sorted.front(),
                  .max = sorted.back(),
                  .histogram = histogram_of(sorted)};
  if (seconds.size() >= kStretches) {
    const double reach = reach_of(seconds, mean);
    latency.mean_interval = {std::max(latency.min, latency.mean - reach), latency.mean + reach};
  }
  for (const int percent : {50, 90, 95, 99}) {
    Percentile& percentile = latency.percentiles.emplace_back(Percentile{percent});
    if (sorted.size() < samples_needed(percent)) continue;
    percentile.seconds = sorted[ceil_div(std::ssize(sorted) * percent, 100) - 1];
    percentile.interval = percentile_interval(seconds, sorted, percent / 100.0, *percentile.seconds);
  }
  return latency;
}

}  // namespace strop
