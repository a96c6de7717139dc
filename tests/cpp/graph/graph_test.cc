#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "graph/copy.h"
#include "support/problem.h"

namespace strop::testing {
namespace {

Node& add(Graph& graph, std::string op, const std::vector<Value*>& inputs, Attributes attributes = {}) {
  return graph.add_node({.op_type = std::move(op), .attributes = std::move(attributes)}, inputs, 1);
}

/// A node whose subgraph reads `outer`.
Node& add_capturing(Graph& graph, Value* outer) {
  const auto body = std::make_shared<Graph>();
  body->add_output({}, add(*body, "inner", {outer}).output());
  return add(graph, "holder", {}, {{"body", body}});
}

std::vector<Node*> add_random_nodes(Graph& graph, Dice& dice) {
  std::vector<Value*> values = {graph.add_input({}), graph.add_constant(Tensor::scalar(DType::kF32, 1))};
  const auto any = [&] { return values[dice.between(0, std::ssize(values) - 1)]; };
  std::vector<Node*> nodes;
  for (int i = 0; i < 25; ++i) {
    nodes.push_back(dice.one_in(5) ? &add_capturing(graph, any())
                                   : &add(graph, "op" + std::to_string(i), {any(), nullptr, any()}));
    values.push_back(nodes.back()->output());
  }
  graph.add_output({}, any());
  return nodes;
}

/// Whether each value's uses are exactly the operands that name it.
bool has_true_use_lists(Graph& graph) {
  using Edge = std::tuple<const Value*, const Node*, size_t>;
  std::multiset<Edge> operands;
  std::set<const Value*> values(graph.inputs().begin(), graph.inputs().end());
  const std::function<void(const Node&)> visit = [&](const Node& node) {
    values.insert(node.outputs().begin(), node.outputs().end());
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (node.input(i) == nullptr) continue;
      operands.emplace(node.input(i), &node, i);
      values.insert(node.input(i));
    }
    for (const Graph* body : node.subgraphs()) {
      std::for_each(body->nodes().begin(), body->nodes().end(), visit);
      visit(body->sink());
    }
  };
  std::for_each(graph.nodes().begin(), graph.nodes().end(), visit);
  visit(graph.sink());
  std::multiset<Edge> uses;
  for (const Value* value : values) {
    for (const Use& use : value->uses()) uses.emplace(value, use.node, use.index);
  }
  return uses == operands;
}

TEST(Graph, UseListsFollowRandomEdits) {
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    Graph graph;
    std::vector<Node*> nodes = add_random_nodes(graph, dice);
    const auto any = [&] { return nodes[dice.between(0, std::ssize(nodes) - 1)]; };
    while (nodes.size() > 1) {
      Node* node = any();
      node->set_input(dice.between(0, 3), dice.one_in(4) ? nullptr : any()->output());
      graph.add_output({}, any()->output());
      graph.remove_output(dice.between(0, 1));
      std::erase(nodes, node = any());
      node->output()->replace_uses_with(any()->output());
      graph.erase(*node);
      ASSERT_TRUE(node->is_erased());
      if (dice.one_in(3)) graph.collect();
      ASSERT_TRUE(has_true_use_lists(graph)) << "seed " << seed;
    }
  }
}

TEST(Graph, SortPutsProducersBeforeReadersAndCaptures) {
  for (int seed = 0; seed < 100; ++seed) {
    Dice dice(seed);
    Graph graph;
    const std::vector<Node*> nodes = add_random_nodes(graph, dice);
    const std::string sorted = listing(graph);
    graph.sort();
    ASSERT_EQ(listing(graph), sorted);

    for (const int64_t i : dice.permutation(nodes.size())) graph.move_before(*nodes[i], nullptr);
    graph.sort();
    std::set<const Node*> earlier = {nullptr};
    for (const Node& node : graph.nodes()) {
      std::vector<Value*> operands = node.captures();
      operands.insert(operands.end(), node.inputs().begin(), node.inputs().end());
      for (const Value* operand : operands) ASSERT_TRUE(operand == nullptr || earlier.contains(operand->producer()));
      earlier.insert(&node);
    }
    ASSERT_EQ(earlier.size(), nodes.size() + 1);
  }
}

TEST(Graph, SortRefusesACycleThroughASubgraph) {
  Graph graph;
  Node& first = add(graph, "first", {});
  first.set_input(0, add_capturing(graph, first.output()).output());
  EXPECT_NE(error_of([&] { graph.sort(); }).find("cycle"), std::string::npos);
}

TEST(Graph, ACopyHasTheSameWiringAndSharesNoValue) {
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    Graph graph;
    add_random_nodes(graph, dice);
    Graph copy;
    ValueMap map;
    copy_graph(graph, copy, map);
    ASSERT_EQ(listing(copy), listing(graph));
    ASSERT_TRUE(has_true_use_lists(graph) && has_true_use_lists(copy));
    for (const Node& node : graph.nodes()) {
      for (const Value* capture : node.captures()) {
        ASSERT_TRUE(map.at(node.output())->producer()->captures() == std::vector{map.at(capture)});
      }
    }
  }
}

}  // namespace
}  // namespace strop::testing
