#include "rewrite/driver.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"
#include "ops/infer.h"
#include "rewrite/queries.h"
#include "rewrite/scope.h"

namespace strop {
namespace {

// Real models take under two changes for each node. Only rules that undo each other come near this.
constexpr size_t kMostChangesPerNode = 100;
constexpr size_t kVisitsPerProgress = 1024;

size_t count_operands(const Graph& graph) {
  size_t count = 1;
  for (const Node& node : graph.nodes()) {
    count += 1 + node.inputs().size();
    for (const Graph* subgraph : node.subgraphs()) count += count_operands(*subgraph);
  }
  return count;
}

bool refers_to_caller(const Node& node) {
  for (const Attribute& attribute : node.attributes) {
    if (std::holds_alternative<AttributeReference>(attribute.value)) return true;
  }
  return std::ranges::any_of(node.subgraphs(),
                             [](const Graph* graph) { return std::ranges::any_of(graph->nodes(), refers_to_caller); });
}

/// In a file, an output that is also an input, another output or an outer value takes an Identity for its own name.
bool only_names_an_output(const Node& node) {
  if (!node.is("Identity") || node.input(0) == nullptr || node.output() == nullptr) return false;
  const auto is_output = [&](const Use& use) { return use.node == &node.graph().sink(); };
  const Value* x = node.input(0);
  return std::ranges::all_of(node.output()->uses(), is_output) &&
         (x->is_input() || &x->graph() != &node.graph() || std::ranges::any_of(x->uses(), is_output));
}

}  // namespace

Driver::Driver(std::span<const Rule* const> rules, int opset, const SimplifyOptions& options, SimplifyReport& report)
    : rules_(rules),
      opset_(opset),
      options_(options),
      report_(report),
      removes_dead_nodes_(std::ranges::count(options.skip, kRemoveDeadNodes.name) == 0) {}

void Driver::run(Graph& graph, bool is_function_body) {
  is_function_body_ = is_function_body;
  change_limit_ = changes_ + kMostChangesPerNode * count_operands(graph);
  for (const Stage stage : {Stage::kClean, Stage::kFormulas, Stage::kMerge, Stage::kFinish}) {
    if (!add_rules_of(stage) && stage != Stage::kClean) continue;
    size_t before = 0;
    do {
      before = changes_;
      sweep(graph, nullptr);
      std::erase_if(vetoed_, [](const auto& veto) { return veto.first->is_erased(); });
      graph.collect();
    } while (changes_ != before);
  }
  if (changes_ >= change_limit_) report_.warnings.emplace_back("The rules kept undoing each other, and were stopped.");
  if (options_.progress) options_.progress(visits_, visits_);
}

bool Driver::add_rules_of(Stage stage) {
  std::vector<const Rule*> active;
  for (const Rule* rule : rules_) {
    if (rule->stage() <= stage && rule->serves(options_.consumer, opset_)) active.push_back(rule);
  }
  rules_by_type_ = {{"", {}}};
  for (const Rule* rule : active) {
    const std::vector<std::string_view> types = root_types(rule->pattern());
    for (const std::string_view type : types) {
      rules_by_type_.try_emplace(type, rules_by_type_.at("")).first->second.push_back(rule);
    }
    if (!types.empty()) continue;
    for (auto& [type, list] : rules_by_type_) list.push_back(rule);
  }
  return std::ranges::any_of(active, [&](const Rule* rule) { return rule->stage() == stage; });
}

void Driver::sweep(Graph& graph, Scope* outer) {
  if (removes_dead_nodes_) remove_dead_nodes(graph);
  Scope scope(graph, outer);
  std::vector<Node*> pending;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) pending.push_back(&*node);
  while (!pending.empty()) {
    Node& node = *pending.back();
    pending.pop_back();
    if (node.is_erased()) continue;
    if (++visits_ % kVisitsPerProgress == 0) report_progress(pending.size());
    update_facts(node);
    if (changes_ < change_limit_ && rewrite(node, scope, pending)) continue;
    for (Graph* subgraph : node.subgraphs()) sweep(*subgraph, &scope);
    scope.pass(node);
  }
}

void Driver::remove_dead_nodes(Graph& graph) {
  for (auto after = graph.nodes().end(); after != graph.nodes().begin();) {
    Node& node = *std::prev(after);
    // A node without outputs can only be there for its effect.
    if (node.outputs().empty() || std::ranges::any_of(node.outputs(), is_read)) {
      --after;
    } else {
      count(kRemoveDeadNodes.name, node);
      erase_and_release(node);
    }
  }
}

void Driver::update_facts(Node& node) const {
  if (!is_function_body_) return infer(node);
  try {
    if (!refers_to_caller(node)) infer(node);
  } catch (const Error&) {  // It may be right for the callers that the model has.
    node.op = nullptr;
  }
}

bool Driver::rewrite(Node& node, Scope& scope, std::vector<Node*>& pending) {
  if (options_.consumer == Consumer::kFile && only_names_an_output(node)) return false;
  const Rule* rule = nullptr;
  const std::function<bool(const Match&)> attempt = [&](const Match& match) {
    if (vetoed_.contains({&node, rule})) return false;
    Patch patch(node, opset_, scope, options_);
    if (!rule->propose(match, patch)) return false;
    if (options_.observer) {
      for (Node* covered : match.nodes()) patch.rely_on(*covered);
    }
    if (!patch.is_approved(rule->info().name)) {
      vetoed_.emplace(&node, rule);
      return false;
    }
    count(rule->info().name, node);
    patch.apply();
    pending.push_back(&node);
    const std::vector<Node*> added = patch.nodes_at_root();
    pending.insert(pending.end(), added.rbegin(), added.rend());
    return true;
  };
  const auto found = rules_by_type_.find(node.domain.empty() ? std::string_view(node.op_type) : "");
  return std::ranges::any_of(found != rules_by_type_.end() ? found->second : rules_by_type_.at(""),
                             [&](const Rule* next) {
                               rule = next;
                               return find_match(rule->pattern(), node, rule->info().name, attempt);
                             });
}

void Driver::count(std::string_view rule, const Node& node) {
  ++changes_;
  ++report_.applications[std::string(rule)];
  if (log_enabled(LogLevel::kDebug)) log(LogLevel::kDebug, "{} rewrites {}", rule, describe(node));
}

void Driver::report_progress(size_t still_to_visit) {
  check_cancelled();
  if (options_.progress) options_.progress(visits_, visits_ + still_to_visit);
}

}  // namespace strop
