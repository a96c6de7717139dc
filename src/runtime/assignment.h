#pragma once

#include "runtime/backend.h"

namespace strop {

/// Where one node runs.
struct Assignment {
  enum class Role {
    kWork,
    /// Its small results follow from shapes and constants.
    kShapes,
    /// It computes a size from small values.
    kSizes,
    /// It computes a condition or a trip count from small integers.
    kSteering,
    /// The host drives it, and its bodies do the work.
    kControl,
  };

  /// Whether it is computed when a plan is made, and so needs no kernel.
  bool is_folded() const { return role == Role::kShapes || role == Role::kSizes; }
  bool is_fallback() const { return !reason.empty(); }

  const Node* node;
  /// Null where it runs by itself, with its reference kernel.
  Backend* backend = nullptr;
  /// Why the first back end does not do its work, if that is so.
  std::string reason;
  /// Without a device, every node is work.
  Role role = Role::kWork;
};

/// Whether `backend` has memory of its own.
inline bool is_device(const Backend* backend) { return backend != nullptr && backend->rates().has_value(); }

/// Gives each node to the first of `backends` that takes it, in the graph's order. If the first is a device, arithmetic
/// on shapes and conditions is kept for the host.
std::vector<Assignment> assign(const Graph& graph, std::span<Backend* const> backends);

/// Whether a plan may be keyed by this value's elements without being remade for every image or sentence.
bool is_small(const Value& value);

/// The inputs whose elements decide the shape of one of the node's outputs.
std::vector<const Value*> sizing_operands(const Node& node);

/// The inputs that are there, after the values that the node's bodies capture.
std::vector<const Value*> all_operands(const Node& node);

}  // namespace strop
