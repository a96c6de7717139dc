#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "targets/target.h"

namespace strop {

/// Nodes that are to be one piece, in topological order.
using Group = std::vector<const Node*>;

/// Chooses where to cut a main graph. Each step divides the groups of the one before.
class Cuts {
 public:
  /// `sized` is a copy of `graph` that was inferred with every size fixed. Both must outlive this.
  Cuts(const Graph& graph, const Graph& sized);

  /// Each entry names tensors, with commas between them. Their piece is all that they need and no earlier one has.
  void at_tensors(const std::vector<std::string>& entries);
  void between_sides(const Target& target);
  /// Divides groups whose estimate passes `bytes`, as far as single nodes.
  void within_memory(size_t bytes);

  const std::vector<Group>& groups() const { return groups_; }
  bool is_accelerated(const Group& group, const Target& target) const;
  /// For each group, what loading and running it takes, with the tensors that wait for later ones.
  std::vector<size_t> memory_estimates() const;
  /// Whether the value is a constant, or follows from constants alone. Each piece that reads it makes its own.
  bool is_weight(const Value* value) const { return value->is_constant() || weights_.contains(value); }

 private:
  class Footprint;

  /// What a node reads that is not a weight.
  std::vector<const Value*> activations_of(const Node& node) const;
  std::unordered_set<const Node*> ancestors_of(const std::string& entry) const;

  const Graph& graph_;
  std::unordered_map<const Node*, const Node*> sized_;
  std::unordered_map<const Value*, size_t> bytes_;
  std::unordered_set<const Value*> weights_;
  std::vector<Group> groups_;
};

}  // namespace strop
