#pragma once

#include <memory>
#include <optional>

#include "graph/graph.h"

namespace strop {

/// What is already there at one point of a sweep through a graph: the nodes before that point, in this graph and in
/// those around it. Rules look here before they build something again.
class Scope {
 public:
  /// Axis or element `index` of `value`.
  struct Place {
    Value* value;
    int64_t index;
  };

  /// `outer` is the scope of the graph that holds this one, or null.
  Scope(Graph& graph, Scope* outer);
  ~Scope();

  /// Moves the point past `node`.
  void pass(Node& node);
  /// Records that a new node stands just before `place`.
  void note_added(const Node& node, const Node& place);
  /// Where a node of this graph stands. New nodes share the position of the one that they were put before.
  size_t position(const Node& node) const;

  /// An earlier node that computes all that `node` does, or null.
  Node* twin_of(const Node& node) const;
  /// The first constant of its graph that was shown here and has the same bits, which may be `constant` itself.
  Value* first_equal(Value* constant);

  /// An earlier value with the type, shape and symbolic elements of `fact`, or null.
  Value* find_sizes(const Fact& fact) const;
  /// The elements of earlier int64 scalars and vectors that are `size`: the first few.
  std::vector<Place> elements_equal_to(const Dim& size) const;
  /// An axis of a graph input that has this size.
  std::optional<Place> input_axis_of(const Dim& size) const;

 private:
  struct Tables;

  Graph& graph_;
  Scope* outer_;
  std::unique_ptr<Tables> tables_;
};

}  // namespace strop
