#pragma once

#include <string>

#include "base/tensor.h"

namespace strop {

struct Difference {
  /// For floats, the largest difference over the scale of the expected values. For other types, the share of elements
  /// that differ. Infinite where no tolerance should help.
  double error = 0;
  /// Why the error is infinite.
  std::string cause;
  /// Every expected element is NaN, so agreement proves nothing.
  bool vacuous = false;
};

/// Compares tensors, sequences or maps. NaN matches only NaN, and an infinity only itself.
Difference measure_difference(const Tensor& actual, const Tensor& expected);

}  // namespace strop
