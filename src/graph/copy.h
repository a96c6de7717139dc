#pragma once

#include <functional>
#include <unordered_map>

#include "graph/graph.h"

namespace strop {

using ValueMap = std::unordered_map<const Value*, Value*>;
/// Called on each copy's description before it is added, at every depth.
using NodeEditor = std::function<void(NodeInfo&)>;

/// Copies `node`, with its subgraphs, into `to` before `before`. Operands go through `map`, which gains the outputs.
/// A constant that `map` lacks is copied unless `to` can see it; any other value that it lacks is read as it is.
Node& copy_node(const Node& node, Graph& to, Node* before, ValueMap& map, const NodeEditor& edit = {});

/// Copies the nodes of `from` into `to`, as inlining does, and returns what its outputs became. `map` must hold its
/// inputs.
std::vector<Value*> copy_body(const Graph& from, Graph& to, Node* before, ValueMap& map, const NodeEditor& edit = {});

/// Copies a whole graph, interface included, into the empty graph `to`.
void copy_graph(const Graph& from, Graph& to, ValueMap& map, const NodeEditor& edit = {});

}  // namespace strop
