#include "ops/infer.h"

#include <algorithm>
#include <map>

#include "base/limits.h"
#include "base/log.h"
#include "ops/custom.h"

namespace strop {
namespace {

// Older opsets broadcast by attribute, and spell much else differently.
constexpr int kOldestOpset = 7;

const Registry::Entry* find_definition(const Node& node) {
  if (node.domain.empty() && (node.version > kNewestOpset || node.version < kOldestOpset)) return nullptr;
  return Registry::standard().find(node.domain, node.op_type, node.version);
}

void check_limits(Fact& fact) {
  if (!fact.shape) {
    fact.symbolic.reset();
    return;
  }
  if (fact.rank() > kMaxRank) fail("rank {} is past the limit of {}", fact.rank(), kMaxRank);
  for (const Dim& dim : *fact.shape) {
    if (dim.upper_bound() < 0) fail("the output would have the negative size {}", to_string(dim));
  }
  const int64_t count = fact.has_static_shape() ? element_count(to_shape(*fact.shape)) : -1;
  if (fact.symbolic && (count > kMaxSymbolicElements || count != std::ssize(*fact.symbolic))) fact.symbolic.reset();
}

void define(Node& node) {
  const Registry::Entry* entry = find_definition(node);
  const CustomFactory custom = entry == nullptr ? find_custom_operator(node) : nullptr;
  if (entry == nullptr && !custom) return;
  try {
    if (node.outputs().empty()) fail("it has no outputs");
    node.op = custom ? custom(node) : entry->make(node);
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }
}

void find_unsupported(const Graph& graph, std::vector<const Node*>& found) {
  for (const Node& node : graph.nodes()) {
    if (!node.op) found.push_back(&node);
    for (const Graph* subgraph : node.subgraphs()) find_unsupported(*subgraph, found);
  }
}

/// Defines the nodes of bodies that inference never reaches, such as a branch that is not taken.
void define_all(Node& node) {
  if (node.op) return;
  define(node);
  for (Graph* subgraph : node.subgraphs()) {
    for (Node& inner : subgraph->nodes()) define_all(inner);
  }
}

}  // namespace

std::vector<const Fact*> input_facts(const Node& node) {
  std::vector<const Fact*> facts;
  facts.reserve(node.inputs().size());
  for (const Value* input : node.inputs()) facts.push_back(input != nullptr ? &input->fact : nullptr);
  return facts;
}

std::vector<Fact> infer_outputs(const Node& node, Facts inputs) {
  std::vector<Fact> outputs(node.outputs().size());
  try {
    try {
      node.op->infer(inputs, outputs);
    } catch (const Unknown&) {  // The rest is worked out at run time.
    }
    for (Fact& fact : outputs) check_limits(fact);
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  }
  return outputs;
}

void infer(Node& node) {
  define_all(node);
  if (!node.op) return;
  std::vector<Fact> facts(node.outputs().size());
  try {
    facts = infer_outputs(node, input_facts(node));
  } catch (const Error& error) {
    if (node.graph().owner() == nullptr) throw;
    log(LogLevel::kDebug, "this fails if its subgraph runs: {}", error.what());
  }
  for (size_t i = 0; i < facts.size(); ++i) {
    if (Value* output = node.output(i)) output->fact = std::move(facts[i]);
  }
}

void infer(Graph& graph) {
  for (Node& node : graph.nodes()) infer(node);
}

Cost cost_of(const Node& node) {
  std::vector<Fact> outputs;
  for (const Value* output : node.outputs()) outputs.push_back(output != nullptr ? output->fact : Fact());
  try {
    return node.op ? node.op->cost(input_facts(node), outputs) : Cost{};
  } catch (const Unknown&) {
    return {};
  }
}

std::vector<const Node*> unsupported_nodes(const Graph& graph) {
  std::vector<const Node*> found;
  find_unsupported(graph, found);
  return found;
}

void require_supported(const Graph& graph) {
  std::map<std::string, std::vector<const Node*>> by_operator;
  for (const Node* node : unsupported_nodes(graph)) {
    by_operator[(node->domain.empty() ? "" : node->domain + ".") + node->op_type].push_back(node);
  }
  if (by_operator.empty()) return;
  std::string list;
  for (const auto& [name, nodes] : by_operator) {
    const Node& first = *nodes.front();
    if (first.domain.empty() && first.version != 0 && (first.version < kOldestOpset || first.version > kNewestOpset)) {
      fail("the model has opset {}, but Strop runs opsets {} to {}", first.version, kOldestOpset, kNewestOpset);
    }
    list += fmt::format("\n  {} (opset {}): {}", name, first.version, describe(first));
    if (nodes.size() > 1) list += fmt::format(" and {} more", nodes.size() - 1);
  }
  fail("the model has unsupported operators:{}", list);
}

}  // namespace strop
