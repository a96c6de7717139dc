#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace strop {

// Arithmetic on constants. Each function fails where a result is not finite in its type, so that the rule gives up.

/// `weights` with each run of `run` elements multiplied by the next of `factors`, which repeat. Float32 weights are
/// read once and need no temporary.
Tensor scale_runs(const Tensor& weights, std::span<const double> factors, int64_t run);

/// `function` of the elements of two small tensors that broadcast, in float64.
Tensor combine(const Tensor& a, const Tensor& b, const std::function<double(double, double)>& function);

/// A small tensor in another float type.
Tensor round_to(DType dtype, const Tensor& tensor);

/// Tensors of one type and rank that differ only in the size of `axis`, joined along it.
Tensor join(const std::vector<Tensor>& parts, size_t axis);

}  // namespace strop
