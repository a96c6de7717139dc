#pragma once

#include <limits>

#include "rewrite/patch.h"

namespace strop {

/// Bounds on the elements that are not NaN.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
};

/// What the few nodes before `value` prove about its elements. `p` is told which nodes those were.
Interval range_of(Patch& p, const Value* value);

/// The bounds of a Relu or a Clip. Throws `Unknown` unless they are constants, and fails if they are out of order.
Interval clip_bounds(const Node& node);

/// Whether a step such as Floor or a comparison soon follows, which would magnify a change in rounding.
bool feeds_a_step(const Value* value);

}  // namespace strop
