#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace strop {
namespace {

void find_captures(const Graph& graph, const Node& holder, std::unordered_set<const Value*>& seen,
                   std::vector<Value*>& found) {
  const auto visit = [&](const Node& node) {
    for (Value* input : node.inputs()) {
      if (input != nullptr && input->graph().contains(holder.graph()) && seen.insert(input).second)
        found.push_back(input);
    }
    for (const Graph* inner : node.subgraphs()) find_captures(*inner, holder, seen, found);
  };
  for (const Node& node : graph.nodes()) visit(node);
  visit(graph.sink());
}

}  // namespace

void Value::replace_uses_with(Value* replacement) {
  while (replacement != this && !uses_.empty()) uses_.back().node->set_input(uses_.back().index, replacement);
}

void Node::set_input(size_t i, Value* value) {
  if (i >= inputs_.size()) {
    inputs_.resize(i + 1);
    use_slots_.resize(i + 1);
  }
  if (Value* old = inputs_[i]) {
    const Use last = old->uses_.back();
    old->uses_[use_slots_[i]] = last;
    last.node->use_slots_[last.index] = use_slots_[i];
    old->uses_.pop_back();
  }
  inputs_[i] = value;
  if (value != nullptr) {
    use_slots_[i] = value->uses_.size();
    value->uses_.push_back({this, static_cast<uint32_t>(i)});
  }
}

void Node::drop_output(size_t i) {
  if (outputs_[i] != nullptr) outputs_[i]->producer_ = nullptr;
  outputs_[i] = nullptr;
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value)) graphs.push_back(graph->get());
  }
  return graphs;
}

std::vector<Value*> Node::captures() const {
  std::vector<Value*> found;
  std::unordered_set<const Value*> seen;
  for (const Graph* graph : subgraphs()) find_captures(*graph, *this, seen, found);
  return found;
}

void Node::add_origins(std::span<const uint32_t> more) {
  std::vector<uint32_t> merged;
  merged.reserve(origins.size() + more.size());
  std::set_union(origins.begin(), origins.end(), more.begin(), more.end(), std::back_inserter(merged));
  origins = std::move(merged);
}

bool Node::is_sink() const { return this == &graph_->sink(); }

std::string describe(const Node& node) {
  const std::string& name = node.name.empty() && node.output() != nullptr ? node.output()->name : node.name;
  return name.empty() ? node.op_type + " node" : fmt::format("{} node '{}'", node.op_type, name);
}

Graph::Graph() : sink_(*this, {}) {}

bool Graph::contains(const Graph& other) const {
  const Graph* graph = &other;
  while (graph != this && graph->owner_ != nullptr) graph = &graph->owner_->graph();
  return graph == this;
}

std::vector<Value*> Graph::constants() const {
  std::vector<Value*> found;
  for (const auto& value : values_) {
    if (value->producer_ == nullptr && !value->is_input_ && value->is_constant() && !value->uses_.empty()) {
      found.push_back(value.get());
    }
  }
  return found;
}

Value* Graph::add_value() {
  Value* value = values_.emplace_back(std::make_unique<Value>()).get();
  value->graph_ = this;
  return value;
}

Value* Graph::add_input(Port port) {
  Value* value = inputs_.emplace_back(add_value());
  value->is_input_ = true;
  value->name = port.name;
  value->fact = port.declared;
  input_ports.push_back(std::move(port));
  return value;
}

void Graph::add_output(Port port, Value* value) {
  sink_.set_input(sink_.inputs_.size(), value);
  output_ports.push_back(std::move(port));
}

void Graph::remove_input(size_t i) {
  inputs_[i]->is_input_ = false;
  inputs_.erase(inputs_.begin() + static_cast<ptrdiff_t>(i));
  input_ports.erase(input_ports.begin() + static_cast<ptrdiff_t>(i));
}

void Graph::remove_output(size_t i) {
  for (size_t j = i; j < sink_.inputs_.size(); ++j) sink_.set_input(j, sink_.input(j + 1));
  sink_.inputs_.pop_back();
  sink_.use_slots_.pop_back();
  output_ports.erase(output_ports.begin() + static_cast<ptrdiff_t>(i));
}

Value* Graph::add_constant(Tensor tensor, std::string value_name) {
  Value* value = add_value();
  value->name = std::move(value_name);
  value->fact = Fact::of(std::move(tensor));
  return value;
}

std::list<Node>::iterator Graph::position_before(Node* before) {
  return before == nullptr || before == &sink_ ? nodes_.end() : before->position_;
}

Node& Graph::add_node(NodeInfo info, std::span<Value* const> inputs, size_t output_count, Node* before) {
  const auto position = nodes_.emplace(position_before(before), *this, std::move(info));
  Node& node = *position;
  node.position_ = position;
  node.inputs_.resize(inputs.size());
  node.use_slots_.resize(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) node.set_input(i, inputs[i]);
  for (size_t i = 0; i < output_count; ++i) {
    Value* output = node.outputs_.emplace_back(add_value());
    output->producer_ = &node;
    output->index_ = i;
  }
  for (Graph* subgraph : node.subgraphs()) subgraph->owner_ = &node;
  return node;
}

void Graph::move_before(Node& node, Node* before) { nodes_.splice(position_before(before), nodes_, node.position_); }

void Graph::detach(Node& node) {
  node.erased_ = true;
  for (size_t i = 0; i < node.inputs_.size(); ++i) node.set_input(i, nullptr);
  for (Graph* subgraph : node.subgraphs()) {
    if (subgraph->owner_ != &node) continue;  // Another node has taken it over.
    for (Node& inner : subgraph->nodes_) detach(inner);
    detach(subgraph->sink_);
  }
}

void Graph::erase(Node& node) {
  if (node.erased_) return;
  detach(node);
  erased_nodes_.splice(erased_nodes_.end(), nodes_, node.position_);
}

void Graph::collect() {
  for (const Node& node : nodes_) {
    for (Graph* subgraph : node.subgraphs()) subgraph->collect();
  }
  std::erase_if(values_, [](const auto& value) {
    return value->producer_ != nullptr ? value->producer_->erased_ : !value->is_input_ && value->uses_.empty();
  });
  erased_nodes_.clear();
}

void Graph::sort() {
  enum class State { kNew, kOpen, kPlaced };
  struct Frame {
    Node* node;
    std::vector<Value*> operands;
    size_t next = 0;
  };
  std::unordered_map<const Node*, State> states(nodes_.size());
  std::vector<Frame> stack;
  std::vector<Node*> order;
  const auto open = [&](Node& node) {
    states[&node] = State::kOpen;
    stack.push_back({&node, node.captures()});
    stack.back().operands.insert(stack.back().operands.begin(), node.inputs_.begin(), node.inputs_.end());
  };
  for (Node& root : nodes_) {
    if (states[&root] == State::kNew) open(root);
    while (!stack.empty()) {
      Frame& top = stack.back();
      if (top.next == top.operands.size()) {
        states[top.node] = State::kPlaced;
        order.push_back(top.node);
        stack.pop_back();
        continue;
      }
      const Value* operand = top.operands[top.next++];
      if (operand == nullptr || operand->graph_ != this || operand->producer_ == nullptr) continue;
      const State state = states[operand->producer_];
      if (state == State::kOpen) fail("the graph has a cycle through {}", describe(*operand->producer_));
      if (state == State::kNew) open(*operand->producer_);
    }
  }
  for (Node* node : order) {
    move_before(*node, nullptr);
    for (Graph* subgraph : node->subgraphs()) subgraph->sort();
  }
}

}  // namespace strop
