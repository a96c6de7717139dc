#pragma once

#include <functional>

#include "graph/model.h"

namespace strop {

/// Visits `graph`, then every graph inside it. The visitor may change the graph that it is given.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);
/// The same for the main graph and the body of every function.
void for_each_graph(const Model& model, const std::function<void(Graph&)>& visit);
/// Visits the nodes of all those graphs. The visitor may not erase any.
void for_each_node(const Model& model, const std::function<void(Node&)>& visit);

}  // namespace strop
