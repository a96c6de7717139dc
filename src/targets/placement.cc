#include "targets/placement.h"

#include <algorithm>
#include <unordered_map>

#include "graph/walk.h"
#include "ops/infer.h"
#include "rewrite/queries.h"
#include "targets/lowering.h"

namespace strop {
namespace {

constexpr size_t kFoldingBudget = size_t{256} << 20;

void fold_constants(Model& model) {
  constexpr std::string_view kKept[] = {"inline-functions", "remove-dead-nodes", "fold-shapes", "fold-constants",
                                        "inline-branches"};
  SimplifyOptions options{.level = Level::kBasic, .growth_budget = kFoldingBudget};
  for (const RuleInfo& rule : list_rules()) {
    if (std::ranges::count(kKept, rule.name) == 0) options.skip.emplace_back(rule.name);
  }
  simplify(model, options);
}

std::vector<std::string> problems_of(const Model& model, const Target& target) {
  std::vector<std::string> problems;
  if (target.nearest_opset(model.opset()) != model.opset()) {
    problems.push_back(fmt::format("The model has opset {}, and the target takes {} to {}.", model.opset(),
                                   target.lowest_opset, target.highest_opset));
  }
  for (const Port& port : model.graph->input_ports) {
    if (!target.needs_static_shapes || port.default_value || port.declared.has_static_shape()) continue;
    problems.push_back(fmt::format("The target needs static shapes, and the input '{}' is {}: give --shape or --dim.",
                                   port.name, describe(port.declared)));
  }
  return problems;
}

void add_node(const Node& node, const Target& target, int opset, PlacementReport& report) {
  Ruling ruling = target.judge(node);
  const double flops = node.op && node.subgraphs().empty() ? cost_of(node).flops : 0;
  Share& share = report.shares[static_cast<size_t>(ruling.placement)];
  ++share.nodes;
  share.flops += flops;
  if (ruling.placement == Placement::kAccelerated) return;
  const std::string op = operator_name(node);
  auto miss = std::ranges::find_if(
      report.misses, [&](const Miss& other) { return other.op == op && other.ruling.reason == ruling.reason; });
  if (miss == report.misses.end()) {
    miss = report.misses.insert(miss, {op, std::move(ruling), {}, 0, std::string(lowering_for(node, target, opset))});
  }
  miss->nodes.push_back(node.name.empty() && node.output() != nullptr ? node.output()->name : node.name);
  miss->flops += flops;
}

/// The model's own inputs and outputs are copied in any case, and are not counted.
void add_copies(const Graph& graph, const Target& target, PlacementReport& report) {
  std::vector<const Node*> nodes;
  std::unordered_map<const Node*, bool> accelerated;
  std::unordered_map<const Value*, bool> copied;
  for (const Node& node : graph.nodes()) {
    nodes.push_back(&node);
    const bool side = accelerated[&node] = is_accelerated(node, target);
    for (const Value* input : tensors_read_by(node)) {
      if (input->producer() == nullptr || accelerated[input->producer()] == side) continue;
      if (!std::exchange(copied[input], true)) report.copies.push_back({input->name, !side, bytes_of(*input)});
    }
  }
  report.pieces = take_turns(nodes, [&](const Node& node) { return accelerated[&node]; }).size();
}

}  // namespace

PlacementReport place(Model model, const Target& target, const SizeOptions& sizes) {
  fix_input_shapes(model, sizes);
  PlacementReport report{target.name, target.sources, target.notes, problems_of(model, target)};
  try {
    report.assumed = fix_every_size(model, {});
  } catch (const Error&) {  // The limits that need sizes then stay undecided.
  }
  fold_constants(model);
  for_each_node(model, [&](const Node& node) { add_node(node, target, target.nearest_opset(model.opset()), report); });
  std::ranges::stable_sort(report.misses, std::greater(),
                           [](const Miss& miss) { return std::pair(miss.ruling.placement, miss.flops); });
  add_copies(*model.graph, target, report);
  return report;
}

std::vector<AssumedSize> fix_every_size(Model& model, const SizeOptions& sizes) {
  const Inputs inputs = make_inputs(model, {.sizes = sizes});
  SizeOptions fixed;
  for (size_t i = 0; i < inputs.tensors.size(); ++i) {
    const Tensor& tensor = inputs.tensors[i];
    if (tensor && !is_container(tensor.dtype())) fixed.shapes[model.graph->input_ports[i].name] = tensor.shape();
  }
  fix_input_shapes(model, fixed);
  return inputs.assumed;
}

std::vector<Value*> tensors_read_by(const Node& node) {
  std::vector<Value*> values = node.captures();
  values.insert(values.begin(), node.inputs().begin(), node.inputs().end());
  std::erase(values, nullptr);
  return values;
}

size_t bytes_of(const Value& value) {
  const Fact& fact = value.fact;
  return fact.has_static_shape() && is_numeric(fact.dtype) ? stored_bytes(fact.dtype, fact.size().value()) : 0;
}

bool is_accelerated(const Node& node, const Target& target) {
  for (const Graph* subgraph : node.subgraphs()) {
    for (const Node& inner : subgraph->nodes()) {
      if (!is_accelerated(inner, target)) return false;
    }
  }
  return target.judge(node).placement == Placement::kAccelerated;
}

std::vector<std::vector<const Node*>> take_turns(const std::vector<const Node*>& nodes,
                                                 const std::function<bool(const Node&)>& accelerated) {
  std::vector<std::vector<const Node*>> fewest;
  for (const bool starts_accelerated : {true, false}) {
    std::vector<std::vector<const Node*>> runs;
    std::unordered_map<const Node*, size_t> turns;
    for (const Node* node : nodes) {
      size_t turn = 0;
      for (const Value* input : tensors_read_by(*node)) {
        if (const auto found = turns.find(input->producer()); found != turns.end())
          turn = std::max(turn, found->second);
      }
      if ((turn % 2 == 0) != (accelerated(*node) == starts_accelerated)) ++turn;
      runs.resize(std::max(runs.size(), turn + 1));
      runs[turns[node] = turn].push_back(node);
    }
    std::erase_if(runs, [](const auto& run) { return run.empty(); });
    if (starts_accelerated || runs.size() < fewest.size()) fewest = std::move(runs);
  }
  return fewest;
}

}  // namespace strop
