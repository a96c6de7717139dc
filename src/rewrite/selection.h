#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace strop {

/// One axis of a Slice, as the node states it.
struct SliceBounds {
  int64_t axis;
  int64_t start;
  int64_t end;
  int64_t step;
};

/// Throws `Unknown` unless they are constants. Axes that count from the end are resolved.
std::vector<SliceBounds> slice_bounds(const Node& slice);

/// Positions `start`, `start + step`, ... of one axis whose size is known, and all of every other axis.
struct Selection {
  Value* from;
  int64_t axis;
  int64_t start;
  int64_t count;
  int64_t step = 1;
  /// A Gather by a scalar removes the axis.
  bool drops_axis = false;
};

/// What a Slice, a Gather or one output of a Split takes, if it is that simple.
std::optional<Selection> selection_of(const Value* value);

}  // namespace strop
