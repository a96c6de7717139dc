#include "graph/copy.h"

namespace strop {
namespace {

/// `scope` is the graph whose values the copy can read, and `to` the one, perhaps inside it, that is being filled.
struct Copier {
  const Graph& scope;
  ValueMap& map;
  const NodeEditor& edit;

  Value* translate(Value* value, Graph& to, std::vector<const Value*>& local) const {
    if (value == nullptr) return nullptr;
    if (const auto found = map.find(value); found != map.end()) return found->second;
    if (!value->is_constant() || value->graph().contains(scope)) return value;
    local.push_back(value);
    return map[value] = to.add_constant(value->fact.value, value->name);
  }

  Node& node(const Node& original, Graph& to, Node* before, std::vector<const Value*>& local) const {
    NodeInfo info = original;
    for (const Attribute& attribute : original.attributes) {
      if (const auto* subgraph = std::get_if<std::shared_ptr<Graph>>(&attribute.value)) {
        auto copy = std::make_shared<Graph>();
        graph(**subgraph, *copy);
        info.attributes.set(attribute.name, std::move(copy));
      }
    }
    if (edit) edit(info);
    std::vector<Value*> inputs;
    for (Value* input : original.inputs()) inputs.push_back(translate(input, to, local));
    Node& copy = to.add_node(std::move(info), inputs, original.outputs().size(), before);
    for (size_t i = 0; i < original.outputs().size(); ++i) {
      if (const Value* output = original.output(i)) {
        copy.output(i)->name = output->name;
        copy.output(i)->fact = output->fact;
        map[output] = copy.output(i);
      } else {
        copy.drop_output(i);
      }
    }
    return copy;
  }

  std::vector<Value*> body(const Graph& from, Graph& to, Node* before, std::vector<const Value*>& local) const {
    for (Value* constant : from.constants()) translate(constant, to, local);
    for (const Node& original : from.nodes()) node(original, to, before, local);
    std::vector<Value*> outputs;
    for (Value* output : from.outputs()) outputs.push_back(translate(output, to, local));
    return outputs;
  }

  void graph(const Graph& from, Graph& to) const {
    to.name = from.name;
    to.extra_fields = from.extra_fields;
    for (size_t i = 0; i < from.inputs().size(); ++i) {
      Value* input = map[from.inputs()[i]] = to.add_input(from.input_ports[i]);
      input->fact = from.inputs()[i]->fact;
    }
    std::vector<const Value*> local;
    const std::vector<Value*> outputs = body(from, to, nullptr, local);
    for (size_t i = 0; i < outputs.size(); ++i) to.add_output(from.output_ports[i], outputs[i]);
    // An outer constant that was copied into this graph cannot be read from its siblings.
    for (const Value* constant : local) {
      if (&constant->graph() != &from) map.erase(constant);
    }
  }
};

}  // namespace

Node& copy_node(const Node& node, Graph& to, Node* before, ValueMap& map, const NodeEditor& edit) {
  std::vector<const Value*> local;
  return Copier{to, map, edit}.node(node, to, before, local);
}

std::vector<Value*> copy_body(const Graph& from, Graph& to, Node* before, ValueMap& map, const NodeEditor& edit) {
  std::vector<const Value*> local;
  return Copier{to, map, edit}.body(from, to, before, local);
}

void copy_graph(const Graph& from, Graph& to, ValueMap& map, const NodeEditor& edit) {
  Copier{to, map, edit}.graph(from, to);
}

}  // namespace strop
