#include "ops/composite.h"

#include "ops/evaluate.h"
#include "ops/infer.h"

namespace strop {
namespace {

/// A composite's formula, in a graph of its own whose inputs have the given facts.
struct Expansion {
  Expansion(const Composite& composite, Facts in) {
    std::vector<Value*> arguments(in.size());
    for (size_t i = 0; i < in.size(); ++i) {
      if (in.has(i)) arguments[i] = graph.add_input({.declared = in[i]});
    }
    Builder builder(graph, nullptr, kNewestOpset);
    outputs = composite.expand(builder, Arguments(arguments));
  }

  Graph graph;
  std::vector<Value*> outputs;
};

/// Returns false, and leaves the graph as it was, if the formula needs something that is not known yet.
bool replace_with_formula(Node& node, const Composite& composite, Builder& builder) {
  std::vector<Value*> outputs;
  try {
    outputs = composite.expand(builder, Arguments(node.inputs()));
    outputs.resize(node.outputs().size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == nullptr && node.output(i) != nullptr && !node.output(i)->uses().empty()) throw Unknown{};
    }
  } catch (const Unknown&) {
    builder.roll_back();
    return false;
  } catch (const Error&) {  // Only in a subgraph, where it is an error once it runs.
    builder.roll_back();
    return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] != nullptr && node.output(i) != nullptr) node.output(i)->replace_uses_with(outputs[i]);
  }
  for (Node* added : builder.nodes())
    added->name = node.name.empty() && node.output() ? node.output()->name : node.name;
  node.graph().erase(node);
  return true;
}

}  // namespace

Value* Arguments::operator[](size_t i) const {
  if (optional(i) == nullptr) fail("input {} is required", i);
  return list_[i];
}

void Composite::infer(Facts in, std::span<Fact> out) const {
  const Expansion expansion(*this, in);
  for (size_t i = 0; i < out.size() && i < expansion.outputs.size(); ++i) {
    if (expansion.outputs[i] != nullptr) out[i] = expansion.outputs[i]->fact.type();
  }
}

void Composite::reference(const Call& call) const {
  std::vector<Fact> facts(call.in.size());
  std::vector<const Fact*> present(call.in.size());
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < call.in.size(); ++i) {
    if (call.in.has(i)) present[i] = &(facts[i] = Fact::of(inputs.emplace_back(call.in[i])));
  }
  Expansion expansion(*this, present);
  expansion.outputs.resize(call.out.size());
  for (Value* output : expansion.outputs) expansion.graph.add_output({}, output);
  std::vector<Tensor> results = interpret(expansion.graph, std::move(inputs));
  for (size_t i = 0; i < results.size(); ++i) call.out[i] = std::move(results[i]);
}

Cost Composite::cost(Facts in, std::span<const Fact> out) const {
  const Expansion expansion(*this, in);
  Cost total;
  for (const Node& node : expansion.graph.nodes()) total += cost_of(node);
  total.bytes = Operator::cost(in, out).bytes;
  return total;
}

void expand_composites(Graph& graph) {
  std::vector<Node*> pending;
  for (Node& node : graph.nodes()) pending.push_back(&node);
  for (size_t i = 0; i < pending.size(); ++i) {
    Node& node = *pending[i];
    Builder builder(graph, &node, kNewestOpset);
    const auto* composite = node.as<Composite>();
    if (composite != nullptr && replace_with_formula(node, *composite, builder)) {
      pending.insert(pending.end(), builder.nodes().begin(), builder.nodes().end());
    } else {
      for (Graph* subgraph : node.subgraphs()) expand_composites(*subgraph);
    }
  }
}

}  // namespace strop
