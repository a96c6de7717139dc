#pragma once

#include <unordered_map>

#include "runtime/backend.h"

namespace strop {

/// What a region's shape-independent analysis knows of one value.
struct Usage {
  uint32_t slot = 0;
  /// Operands that read the elements. Leaving the region counts as one.
  int readers = 0;
  bool leaves_region = false;
  /// Whether all the readers end in one element-wise chain, which can then compute the value in passing.
  bool stays_in_chain = false;
  /// The first Concat that reads it, if any.
  const Node* concat = nullptr;
};
using UsageMap = std::unordered_map<const Value*, Usage>;

/// `joins_chains` says which nodes are element-wise for the back end.
UsageMap analyse_usage(const Region& region, bool (*joins_chains)(const Node&));

}  // namespace strop
