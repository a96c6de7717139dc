#pragma once

#include <optional>

#include "graph/graph.h"

namespace strop {

/// What the nodes that an input reaches ask of its elements.
struct Demands {
  /// They index tables, the smallest of which leaves room for this many values from 0.
  std::optional<int64_t> index_limit;
  /// They are lengths of sequences of this size.
  std::optional<int64_t> length;
  /// A constant that they are tested against.
  std::optional<double> compared_with;
  /// They decide a shape or a trip count, or reach a root or a logarithm.
  bool positive = false;
};

/// Follows `input` through the nodes that only move, convert or offset its elements. The graph must be inferred.
Demands demands_on(const Value& input);

}  // namespace strop
