// If nodes that need not choose at run time, or can choose more directly.

#include <algorithm>
#include <utility>

#include "graph/copy.h"
#include "ops/infer.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/scope.h"

namespace strop {
namespace {

const Graph& branch_of(const Node& node, bool condition) {
  const Graph& branch = node.attributes.graph(condition ? "then_branch" : "else_branch");
  if (!branch.inputs().empty() || branch.outputs().size() != node.outputs().size()) {
    fail("a branch does not fit its If");
  }
  return branch;
}

void take_branch(Patch& p, bool condition) {
  const std::vector<Value*> results = p.inline_graph(branch_of(p.root(), condition));
  for (size_t i = 0; i < results.size(); ++i) p.replace(p.root().output(i), results[i]);
}

Rule inline_branch() {
  return Rule("inline-branches", Level::kBasic, "Replaces an If whose condition is known with the branch that it takes")
      .match(whole("If"))
      .rewrite([](const Match& m, Patch& p) {
        if (const std::optional<double> condition = scalar_of(m.root().input(0))) take_branch(p, *condition != 0);
      });
}

/// The first few nodes of the root's graph that depend on it, in order.
std::vector<Node*> descendants(const Patch& p) {
  constexpr size_t kMostNodes = 48;
  std::vector<Node*> nodes = {&p.root()};
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* output : nodes[i]->outputs()) {
      if (output == nullptr) continue;
      for (const auto& [reader, index] : output->uses()) {
        if (nodes.size() < kMostNodes && reader->op && &reader->graph() == &p.graph() &&
            std::ranges::count(nodes, reader) == 0) {
          nodes.push_back(reader);
        }
      }
    }
  }
  nodes.erase(nodes.begin());
  std::ranges::stable_sort(nodes, {}, [&](const Node* node) { return p.scope().position(*node); });
  return nodes;
}

/// Facts that hold only if some branch is taken. The real ones come back when it dies.
class Supposition {
 public:
  ~Supposition() {
    for (auto& [value, fact] : saved_) value->fact = std::move(fact);
  }

  void set(Value* value, Fact fact) {
    if (value != nullptr) saved_.emplace_back(value, std::exchange(value->fact, std::move(fact)));
  }

 private:
  std::vector<std::pair<Value*, Fact>> saved_;
};

/// Whether the branch's results would reach an operator that no runtime accepts them in.
bool leads_to_failure(const Node& node, bool condition, const std::vector<Node*>& later) {
  const Graph& branch = branch_of(node, condition);
  Supposition supposition;
  for (size_t i = 0; i < node.outputs().size(); ++i) supposition.set(node.output(i), branch.outputs()[i]->fact.type());
  for (const Node* next : later) {
    try {
      std::vector<Fact> facts = infer_outputs(*next, input_facts(*next));
      for (size_t i = 0; i < facts.size(); ++i) supposition.set(next->output(i), std::move(facts[i]));
    } catch (const Error&) {
      return is_one_of(*next, {"Conv", "ConvTranspose", "Gemm", "Transpose", "LSTM", "GRU", "RNN"});
    }
  }
  return false;
}

/// PyTorch exports `x.squeeze(axis)` as an If on the axis's size, after which no rank is known.
Rule inline_viable_branch() {
  return Rule("inline-viable-branch", Level::kExtended,
              "Replaces an If with one branch, if the other leads to an error")
      .match(whole("If"))
      .require("the branches yield different ranks",
               [](const Match& m) {
                 return !std::ranges::equal(
                     branch_of(m.root(), true).outputs(), branch_of(m.root(), false).outputs(),
                     [](const Value* a, const Value* b) { return a->fact.rank() == b->fact.rank(); });
               })
      .rewrite([](const Match& m, Patch& p) {
        const std::vector<Node*> later = descendants(p);
        const bool then_fails = leads_to_failure(m.root(), true, later);
        const bool else_fails = leads_to_failure(m.root(), false, later);
        for (Node* node : later) {
          for (Graph* subgraph : node->subgraphs()) infer(*subgraph);  // They were inferred under the suppositions.
        }
        if (then_fails != else_fails) take_branch(p, else_fails);
      });
}

Rule swap_branches() {
  Var condition;
  return Rule("swap-sides", Level::kExtended, "Swaps the sides of a Where or an If whose condition is a Not")
      .match(whole("If", {op("Not", {condition}).shared()}))
      .rewrite([=](const Match& m, Patch& p) {
        Attributes swapped;
        for (const auto& [from, to] : {std::pair("then_branch", "else_branch"), {"else_branch", "then_branch"}}) {
          ValueMap map;
          const auto branch = std::make_shared<Graph>();
          copy_graph(m.root().attributes.graph(from), *branch, map);
          swapped.set(to, branch);
        }
        const Node& copy = p.copy(m.root(), 0, m[condition], swapped);
        for (size_t i = 0; i < copy.outputs().size(); ++i) p.replace(m.root().output(i), copy.output(i));
      });
}

}  // namespace

void add_branches(Rules& rules) {
  rules.insert(rules.end(), {inline_branch(), inline_viable_branch(), swap_branches()});
}

}  // namespace strop
