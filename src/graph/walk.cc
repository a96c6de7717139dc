#include "graph/walk.h"

namespace strop {

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  visit(graph);
  for (const Node& node : graph.nodes()) {
    for (Graph* subgraph : node.subgraphs()) for_each_graph(*subgraph, visit);
  }
}

void for_each_graph(const Model& model, const std::function<void(Graph&)>& visit) {
  for_each_graph(*model.graph, visit);
  for (const Function& function : model.functions) for_each_graph(*function.body, visit);
}

void for_each_node(const Model& model, const std::function<void(Node&)>& visit) {
  for_each_graph(model, [&](Graph& graph) {
    for (Node& node : graph.nodes()) visit(node);
  });
}

}  // namespace strop
