#pragma once

#include <span>

#include "ops/elementwise.h"

namespace strop {

/// Applies a function of floats in place. `alpha` and `beta` are as in `Unary`.
void apply_unary(UnaryFn fn, double alpha, double beta, std::span<double> values);

}  // namespace strop
