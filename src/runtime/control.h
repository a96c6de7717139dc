#pragma once

// What the host reads as it drives control flow. The rest may stay on a device.

#include <optional>

#include "graph/graph.h"

namespace strop {

/// Whether the node is an `If`, a `Loop` or a `Scan`.
bool is_control_flow(const Node& node);

/// Whether the node hands input `i` to its body unread. It is the body's input `i` too.
bool carries_input(const Node& node, size_t i);

/// The node's output that output `i` of its body becomes, if it is handed on unread.
std::optional<size_t> carried_output(const Node& node, size_t i);

/// Whether the value is used as a condition or a trip count.
bool steers(const Use& use);

}  // namespace strop
