#pragma once

// What the lowerings of products and convolutions share: putting the operands in memory, and defining the result.

#include "backends/cuda/planner.h"

namespace strop::cuda {

/// The type in which the node's factors are multiplied.
DType factor_type(const Planner& p);
bool allows_tf32(const Planner& p);

/// The value in memory as `factor_type`, in whole aligned chunks along `axis`. That axis consists of runs of `length`,
/// and grows where they need zeros after them.
View in_chunks(Planner& p, const Value* value, int64_t axis, int64_t length);
/// Likewise for a formula, and always a copy. A constant's is made once.
View padded_along(Planner& p, const Expr& x, int64_t axis, int64_t length);
/// The elements of `x` as `factor_type`, in row-major order, with zeros after each `length` up to a whole chunk. The
/// result has two axes. A constant's is made once.
View padded_runs(Planner& p, const Expr& x, int64_t length);
/// A dense view's elements as a tensor of `shape` that is dense in `order`.
View laid_out(View dense, const Shape& shape, const Ints& order);

/// The formula of the node's products, which are numbered in `order`. Without `options` they are sums of nothing.
Formula products(Planner& p, const Ints& order,
                 std::function<std::vector<Option>(Planner&, const Epilogue&)> options = {});
/// `sums * alpha + bias * beta`. `bias` is null, or broadcasts to the sums.
Formula with_bias(Formula sums, const Expr& bias, double alpha = 1, double beta = 1);

}  // namespace strop::cuda
