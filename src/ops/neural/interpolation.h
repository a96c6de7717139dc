#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "base/tensor.h"
#include "ops/math/wide.h"

namespace strop {

/// The weight of a sample at `distance` in Keys's cubic convolution, whose free coefficient is `a`.
inline double cubic_weight(double distance, double a) {
  const double d = std::abs(distance);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

inline double linear_weight(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// Keeps a coordinate where it is safe to turn into an integer. NaN goes far outside any image.
inline double tame_coordinate(double x) { return std::isnan(x) ? -0x1p52 : std::clamp(x, -0x1p52, 0x1p52); }

/// Stores interpolated values. Integers are rounded and clamped, since cubic weights overshoot.
inline void assign_interpolated(std::span<double> values, Tensor& y) {
  if (is_integer(y.dtype())) {
    const auto low = static_cast<double>(lowest_of(y.dtype()));
    const auto high = static_cast<double>(static_cast<uint64_t>(highest_of(y.dtype())));
    for (double& value : values) value = std::clamp(std::nearbyint(value), low, high);
  }
  y.assign(values);
}

}  // namespace strop
