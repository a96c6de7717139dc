#pragma once

#include "base/error.h"
#include "graph/graph.h"

namespace strop {

/// Calls `action`, and puts the node's name before any error.
template <typename Action>
void naming_faults(const Node& node, const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }
}

}  // namespace strop
