#include "measure/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace strop {
namespace {

std::vector<double> logarithms(std::span<const double> values) {
  std::vector<double> logs;
  for (const double value : values) logs.push_back(std::log(value));
  return logs;
}

Bounds exponential(double centre, double reach) { return {std::exp(centre - reach), std::exp(centre + reach)}; }

}  // namespace

Bounds hull(Bounds a, Bounds b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double median(std::vector<double> values) {
  const auto upper = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), upper, values.end());
  return values.size() % 2 == 1 ? *upper : (*upper + *std::max_element(values.begin(), upper)) / 2;
}

double geometric_mean(std::span<const double> values) { return std::exp(mean(logarithms(values))); }

double standard_error(std::span<const double> values) {
  const double centre = mean(values);
  const auto count = static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / (count - 1) / count);
}

double student_t(Confidence confidence, double freedom) {
  constexpr double kFewDegrees[2][4] = {{12.706, 4.303, 3.182, 2.776}, {63.657, 9.925, 5.841, 4.604}};
  const bool strict = confidence == Confidence::k99;
  if (freedom < 5) return kFewDegrees[strict][std::max(1, static_cast<int>(freedom)) - 1];
  // The Cornish-Fisher expansion about the normal quantile, which from here on is within 0.1%.
  const double z = strict ? 2.575829 : 1.959964;
  const double zz = z * z;
  const double first = (zz + 1) / 4;
  const double second = ((5 * zz + 16) * zz + 3) / 96;
  const double third = (((3 * zz + 19) * zz + 17) * zz - 15) / 384;
  const double fourth = ((((79 * zz + 776) * zz + 1482) * zz - 1920) * zz - 945) / 92160;
  return z * (1 + (first + (second + (third + fourth / freedom) / freedom) / freedom) / freedom);
}

std::vector<double> ratios(std::span<const double> a, std::span<const double> b) {
  std::vector<double> result;
  for (size_t i = 0; i < a.size(); ++i) result.push_back(a[i] / b[i]);
  return result;
}

Bounds ratio_interval(std::span<const double> ratios) {
  const std::vector<double> logs = logarithms(ratios);
  return exponential(mean(logs),
                     student_t(Confidence::k99, static_cast<double>(logs.size() - 1)) * standard_error(logs));
}

Bounds ratio_interval(std::span<const double> numerators, std::span<const double> denominators) {
  const std::vector<double> a = logarithms(numerators);
  const std::vector<double> b = logarithms(denominators);
  const double a_variance = std::pow(standard_error(a), 2);
  const double b_variance = std::pow(standard_error(b), 2);
  const double variance = a_variance + b_variance;
  if (variance == 0) return exponential(mean(a) - mean(b), 0);
  const double freedom = 1 / (std::pow(a_variance / variance, 2) / static_cast<double>(a.size() - 1) +
                              std::pow(b_variance / variance, 2) / static_cast<double>(b.size() - 1));
  return exponential(mean(a) - mean(b), student_t(Confidence::k99, freedom) * std::sqrt(variance));
}

}  // namespace strop
