#pragma once

// The one kernel behind reductions, normalisations and pools.

#include "backends/cuda/planner.h"

namespace strop::cuda {

/// What a term is computed from. For the result of a whole line, `x` is empty and `at` is the line's start.
struct Element {
  Scalar x;
  Position at;
  /// The line's totals of the folds so far.
  std::span<const Scalar> totals;
};
using Term = std::function<Scalar(Code&, const Element&)>;

/// One pass over each line, which combines a term of each element in any order.
struct Fold {
  /// A combination from `sweep.cuh`.
  std::string_view how;
  /// The total of no terms. The terms are converted to its type.
  Scalar identity;
  /// By default the element itself.
  Term term = [](Code&, const Element& element) { return element.x; };
};

Fold sum_of(DType dtype, Term term = Fold().term);
/// NaN counts as the largest.
Fold largest_of(DType dtype);
/// The least value of a type, or minus infinity.
Scalar lowest(DType dtype);
Scalar highest(DType dtype);
/// The condition that both are equal, or both NaN.
std::string are_alike(const Scalar& a, const Scalar& b);

/// Folds over the lines of `x` that run along `axes`.
struct Sweep {
  /// How many elements a line has.
  int64_t length() const;

  /// It has no anchor.
  Expr x;
  Ints axes;
  std::vector<Fold> folds;
  /// What the results read besides, in the shape of `x`.
  std::vector<Expr> operands;
};

/// A producer of one result for each line, in `shape`, which is that of the other axes with any of size 1 among them.
Formula for_each_line(Planner& p, const Sweep& sweep, const Shape& shape, DType dtype, const Term& result);
/// A producer of one result for each element.
Formula for_each_element(Planner& p, const Sweep& sweep, DType dtype, const Term& result);

/// The axes from `first` up to `end`.
Ints axes_between(size_t first, size_t end);

}  // namespace strop::cuda
