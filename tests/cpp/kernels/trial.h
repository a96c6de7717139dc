#pragma once

#include <set>

#include "support/problem.h"

namespace strop::testing {

/// A problem that the CPU back end and the reference kernels must agree on.
///
/// An element may be off by `8 * epsilon * (|expected| + magnitude)` in f32, and by one more rounding in a 16-bit type.
struct Trial : Problem {
  using Problem::Problem;

  /// Makes some trials f16 or bf16.
  void vary_type();
  /// Sets `magnitude` to the product of the norms of two operands' vectors of `depth` elements from [-1, 1].
  void sums_products(int64_t depth) { magnitude = 1 + static_cast<double>(depth) / 3; }

  /// The size of the terms behind each result, which cancellation may hide.
  double magnitude = 0;
  /// Results must be equal.
  bool exact = false;
  /// The start of the name of a kernel that must run.
  std::string kernel;
  /// Operators that must have been fused into another's step.
  std::set<std::string> fused;
  bool may_use_reference = false;
};

/// Draws `count` trials, and runs each with every instruction set that has the precision, on 1 and 3 threads. Returns
/// the kernels that ran under all of them.
std::set<std::string> run_trials(int count, const std::function<void(Trial&)>& draw,
                                 std::string_view precision = "f32");

}  // namespace strop::testing
