#pragma once

#include <span>
#include <vector>

namespace strop {

struct Bounds {
  double low = 0;
  double high = 0;
};

/// The smallest interval that holds both.
Bounds hull(Bounds a, Bounds b);

// None of these takes an empty sample.
double mean(std::span<const double> values);
double median(std::vector<double> values);
double geometric_mean(std::span<const double> values);
/// Of the mean of two or more independent values.
double standard_error(std::span<const double> values);

enum class Confidence { k95, k99 };

/// How many standard errors a two-sided interval reaches each way. `freedom` is at least 1.
double student_t(Confidence confidence, double freedom);

/// `a[i] / b[i]`.
std::vector<double> ratios(std::span<const double> a, std::span<const double> b);
/// The 99% interval of the geometric mean of two or more independent ratios.
Bounds ratio_interval(std::span<const double> ratios);
/// The 99% interval of the ratio of two independent samples' geometric means, by Welch's method.
Bounds ratio_interval(std::span<const double> numerators, std::span<const double> denominators);

}  // namespace strop
