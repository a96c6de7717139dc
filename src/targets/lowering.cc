#include "targets/lowering.h"

#include <algorithm>

#include "graph/copy.h"
#include "graph/walk.h"
#include "ops/evaluate.h"
#include "ops/infer.h"
#include "rewrite/functions.h"
#include "rewrite/opset.h"
#include "rewrite/queries.h"
#include "targets/formulas/formula.h"
#include "targets/nan_guard.h"

namespace strop {
namespace {

/// Worse than any placement: the node cannot stand in a file of this opset.
constexpr auto kUnwritable = static_cast<Placement>(3);
constexpr size_t kMaxDepth = 5;

/// A formula for one node, in a graph of its own, with each of its nodes made as good for the target as can be.
struct Rewriting {
  std::string_view name;
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  /// What stands for each of the node's inputs.
  std::vector<Value*> arguments;
  Placement worst = Placement::kAccelerated;

  /// Adds the nodes with `b`, and returns what is to replace each output of `node`.
  std::vector<Value*> splice(const Node& node, Builder& b) const {
    ValueMap map = {{nullptr, nullptr}};
    for (const Value* constant : graph->constants()) map[constant] = b.constant(constant->fact.value);
    for (size_t i = 0; i < arguments.size(); ++i) map[arguments[i]] = node.input(i);
    const auto translate = [&](std::span<Value* const> values) {
      std::vector<Value*> result;
      for (const Value* value : values) result.push_back(map.at(value));
      return result;
    };
    for (const Node& part : graph->nodes()) {
      const Node& copy = b.add_node(part, translate(part.inputs()), part.outputs().size());
      for (size_t i = 0; i < part.outputs().size(); ++i) {
        if (part.output(i) != nullptr) map[part.output(i)] = copy.output(i);
      }
    }
    return translate(graph->outputs());
  }

  void replace(Node& node, int opset) const {
    Builder builder(node.graph(), &node, opset);
    const std::vector<Value*> outputs = splice(node, builder);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i] == nullptr) continue;
      if (outputs[i]->name.empty()) outputs[i]->name = node.output(i)->name;
      node.output(i)->replace_uses_with(outputs[i]);
    }
    node.graph().erase(node);
  }
};

std::vector<Node*> nodes_of(Graph& graph) {
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  return nodes;
}

void remove_dead_nodes(Graph& graph) {
  const std::vector<Node*> nodes = nodes_of(graph);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->outputs(), is_read)) graph.erase(**node);
  }
}

/// A formula's masks and sizes are constants once its shapes are known. Quantised weights stay quantised.
bool fold(Node& node) {
  const auto is_constant = [](const Value* input) { return input == nullptr || input->is_constant(); };
  std::vector<Tensor> results;
  if (std::ranges::all_of(node.inputs(), is_constant) && !node.op->random && !node.is("DequantizeLinear")) {
    results = evaluate_constant(node);
  } else if (node.outputs().size() == 1 && node.output()->fact.known_value()) {
    results = {node.output()->fact.known_value()};
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (node.output(i) != nullptr) node.output(i)->replace_uses_with(node.graph().add_constant(results[i]));
  }
  return !results.empty();
}

bool is_for(const Formula& formula, const Node& node) {
  return formula.op_types.empty() || std::ranges::count(formula.op_types, node.op_type) > 0;
}

class Lowerer {
 public:
  Lowerer(const Target& target, int opset) : target_(target), opset_(opset) {}

  /// The best formula for an inferred node, if any is better than `now`.
  std::optional<Rewriting> improve(const Node& node, Placement now, std::span<const std::string> skip = {}) {
    std::optional<Rewriting> best;
    if (!node.op || !node.subgraphs().empty() || active_.size() == kMaxDepth) return best;
    for (const Formula& formula : all_formulas()) {
      if (now == Placement::kAccelerated) break;
      const std::pair<const Formula*, std::string> use = {&formula, node.op_type};
      if (!is_for(formula, node) || std::ranges::count(skip, formula.name) + std::ranges::count(active_, use) > 0)
        continue;
      active_.push_back(use);
      std::optional<Rewriting> next = attempt(formula, node);
      active_.pop_back();
      if (!next || next->worst >= now) continue;
      now = next->worst;
      best = std::move(next);
    }
    return best;
  }

 private:
  std::optional<Rewriting> attempt(const Formula& formula, const Node& node) {
    try {
      Rewriting rewriting = build(formula, node);
      for (Node* part : nodes_of(*rewriting.graph)) {
        const bool is_wrapping = formula.is_wrapped_in_reshapes && part->is("Reshape");
        const Placement placement = settle(*part, /*may_rewrite=*/!formula.is_wrapped_in_reshapes);
        if (!is_wrapping || placement == kUnwritable) rewriting.worst = std::max(rewriting.worst, placement);
      }
      remove_dead_nodes(*rewriting.graph);
      return rewriting;
    } catch (const Unknown&) {
      return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  static Rewriting build(const Formula& formula, const Node& node) {
    Rewriting rewriting{formula.name};
    Graph& graph = *rewriting.graph;
    for (const Value* input : node.inputs()) {
      const Tensor known = input != nullptr ? input->fact.known_value() : Tensor();
      rewriting.arguments.push_back(input == nullptr ? nullptr
                                    : known          ? graph.add_constant(known)
                                                     : graph.add_input({.declared = input->fact}));
    }
    Node& twin = graph.add_node(node, rewriting.arguments, node.outputs().size());
    twin.op = node.op;
    infer(twin);
    Builder builder(graph, nullptr, kNewestOpset);
    std::vector<Value*> outputs = formula.build(builder, twin);
    outputs.resize(node.outputs().size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool is_wanted = is_read(node.output(i));
      if (is_wanted && outputs[i] == nullptr) throw Unknown{};
      graph.add_output({}, is_wanted ? outputs[i] : nullptr);
    }
    remove_dead_nodes(graph);
    return rewriting;
  }

  /// Makes one node of a formula as good as it can be, and returns the worst placement among what then stands for it.
  Placement settle(Node& original, bool may_rewrite) {
    infer(original);
    if (fold(original)) return Placement::kAccelerated;
    Node* node = &original;
    Placement placement = kUnwritable;
    try {
      if (node->domain.empty() && node->version != opset_) node = &respell_lower(original, opset_);
      if (node->domain != kStropDomain) placement = target_.judge(*node).placement;
    } catch (const Error&) {  // Only another formula can help.
    }
    const std::optional<Rewriting> better = may_rewrite ? improve(*node, placement) : std::nullopt;
    if (better) better->replace(*node, opset_);
    return better ? better->worst : placement;
  }

  const Target& target_;
  int opset_;
  /// The formulas that are being worked out, each with its operator. None may lead back to itself.
  std::vector<std::pair<const Formula*, std::string>> active_;
};

}  // namespace

std::vector<Rule> lowering_rules(const Target& target, const std::vector<std::string>& skip) {
  std::vector<Rule> rules = {remove_nan_guard(target)};
  for (const Formula& formula : all_formulas()) {
    const std::string_view name = formula.name;
    if (std::ranges::any_of(rules, [&](const Rule& rule) { return rule.info().name == name; })) continue;
    const auto lower = [&target, &skip, name](const Match& m, Patch& p) {
      const Node& node = m.root();
      const auto is_own = [&](const Formula& other) { return other.name == name && is_for(other, node); };
      if (p.opset() < kLowestOpset || std::ranges::none_of(all_formulas(), is_own)) return;
      const auto best = Lowerer(target, p.opset()).improve(node, target.judge(node).placement, skip);
      if (!best || best->name != name) return;
      const std::vector<Value*> outputs = best->splice(node, p);
      for (size_t i = 0; i < outputs.size(); ++i) p.replace(node.output(i), outputs[i]);
    };
    // By the last stage, whatever the other rules can fold or fuse away is gone.
    rules.push_back(Rule(name, Level::kBasic, formula.description).in_stage(Stage::kFinish).rewrite(lower));
  }
  return rules;
}

std::vector<RuleInfo> list_lowering_rules() {
  const Target target;
  const std::vector<std::string> skip;
  std::vector<RuleInfo> list;
  for (const Rule& rule : lowering_rules(target, skip)) list.push_back(rule.info());
  return list;
}

std::string_view lowering_for(const Node& node, const Target& target, int opset) {
  const auto best = Lowerer(target, std::max(opset, kLowestOpset)).improve(node, target.judge(node).placement);
  return best ? best->name : std::string_view();
}

bool suits(const Target& target, const Application& application) {
  // A formula has been judged already, and the nodes of a branch were in the model before.
  if (application.rule.starts_with("lower-") || application.root.is("If")) return true;
  return std::ranges::all_of(application.new_nodes, [&](const Node* added) {
    const Placement placement = target.judge(*added).placement;
    return placement == Placement::kAccelerated || std::ranges::any_of(application.old_nodes, [&](const Node* old) {
             const Placement before = target.judge(*old).placement;
             return before > placement || (before == placement && old->op_type == added->op_type);
           });
  });
}

std::map<std::string, size_t> lower_opset(Model& model, int opset, const Target& target) {
  if (opset < kLowestOpset) fail("opsets can be lowered as far as {}, not to {}", kLowestOpset, opset);
  inline_functions(model, Consumer::kEngine);
  infer(*model.graph);
  std::vector<Node*> nodes;
  for_each_node(model, [&](Node& node) {
    if (node.domain.empty() && node.version > opset) nodes.push_back(&node);
  });
  std::map<std::string, size_t> counts;
  for (Node* node : nodes) {
    try {
      // Constant's short forms are of opset 12, and an initializer needs none.
      if (node->is("Constant") && node->op && fold(*node)) {
        node->graph().erase(*node);
      } else {
        respell_lower(*node, opset);
      }
    } catch (const Error& error) {
      const std::optional<Rewriting> formula = Lowerer(target, opset).improve(*node, kUnwritable);
      if (!formula) fail("{} cannot move to opset {}: {}", describe(*node), opset, error.what());
      formula->replace(*node, opset);
      ++counts[std::string(formula->name)];
    }
  }
  import_opset(model, opset);
  model.graph->collect();
  infer(*model.graph);
  return counts;
}

}  // namespace strop
