#pragma once

#include "backends/cuda/planner.h"

// What the operators that compute positions share.

namespace strop::cuda {

/// `x`, or if it is empty, a formula that touches no memory and gives zero at any position.
Expr readable(const Expr& x);
/// The element of a formula that has one.
Scalar only_element(Code& code, const Expr& x);
/// The same number everywhere.
Formula filled(Shape shape, const Scalar& value);
Position with(Position at, size_t axis, const Index& index);
/// The narrowest type that can count to `count`.
DType counting_type(int64_t count);
/// Adds a step in which a thread runs `body` for each position in `shape`. `operands` are the formulas that it
/// computes.
void emit_for_each(Planner& p, std::string name, const Shape& shape, std::span<const Expr> operands,
                   const std::function<void(Code&, const Position&)>& body);

/// Keeps integers that come from data in a range, and reports those that are not.
class Bounds {
 public:
  /// `raise` throws the error for a number outside `least` to `most`. Nothing is checked in the kernel if `numbers` is
  /// known, and every `stride`th of them from `first` is good.
  Bounds(Planner& p, const Value* numbers, int64_t least, int64_t most, std::function<void(int64_t)> raise,
         int64_t first = 0, int64_t stride = 1);

  /// `given`, or 0 if it is out of range.
  Scalar checked(Code& code, const Scalar& given) const;

 private:
  int64_t least_;
  int64_t most_;
  std::optional<uint32_t> fault_;
};

/// Turns indices, which may count from the end, into positions on an axis.
class AxisIndices {
 public:
  AxisIndices(Planner& p, const Value* indices, int64_t size, int64_t first = 0, int64_t stride = 1);

  Index resolve(Code& code, const Scalar& index) const;

 private:
  Bounds bounds_;
  int64_t size_;
};

/// Turns each row of indices, as GatherND and ScatterND take them, into a position on axes of `sizes`.
class TupleIndices {
 public:
  TupleIndices(Planner& p, const Value* indices, std::span<const int64_t> sizes);

  const Expr& formula() const { return indices_; }
  /// `row` is a position on all the indices' axes but the last.
  Position resolve(Code& code, Position row) const;

 private:
  Expr indices_;
  std::vector<AxisIndices> axes_;
};

}  // namespace strop::cuda
