#pragma once

#include "backends/cuda/code/code.h"
#include "ops/elementwise.h"

namespace strop::cuda {

/// `alpha` and `beta` are as in `Unary`.
Scalar apply(Code& code, UnaryFn fn, const Scalar& x, float alpha = 0, float beta = 0);
/// Mean only adds, and an integer over zero gives zero.
Scalar apply(Code& code, BinaryFn fn, const Scalar& a, const Scalar& b);

}  // namespace strop::cuda
