#pragma once

#include <functional>
#include <string>

#include "base/tensor.h"

namespace strop::testing {

/// Uniform in [low, high), and the same for the same seed.
Tensor random_tensor(Shape shape, uint64_t seed, double low = -1, double high = 1, DType dtype = DType::kF32);

/// The L2 norm of the difference over that of `expected`. Infinite if types or shapes differ, or if only one side has
/// a NaN or an infinity somewhere.
double relative_error(const Tensor& actual, const Tensor& expected);

/// The message of the `Error` that `action` throws, or an empty string.
std::string error_of(const std::function<void()>& action);

}  // namespace strop::testing
