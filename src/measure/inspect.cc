#include "measure/inspect.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/infer.h"
#include "rewrite/prepare.h"
#include "rewrite/simplify.h"

namespace strop {
namespace {

/// What the file holds, before anything is rewritten.
struct Census {
  std::map<std::string, OperatorCount> operators;
  std::map<uint32_t, std::string> operator_of_origin;
  std::map<DType, WeightCount> weights;

  void add(const Tensor& tensor) {
    if (!tensor) return;
    WeightCount& count = weights[tensor.dtype()];
    count.dtype = tensor.dtype();
    count.elements += tensor.size();
    if (tensor.dtype() != DType::kString) {
      count.bytes += ceil_div(tensor.size() * bits_of(tensor.dtype()), 8);
      return;
    }
    for (const std::string_view text : tensor.data<std::string_view>()) count.bytes += text.size();
  }

  void add(const Graph& graph) {
    for (const Port& port : graph.input_ports) add(port.default_value);
    for (const Value* constant : graph.constants()) add(constant->fact.value);
    for (const Node& node : graph.nodes()) {
      const std::string name = operator_name(node);
      ++operators.try_emplace(name, OperatorCount{name}).first->second.nodes;
      for (const uint32_t origin : node.origins) operator_of_origin[origin] = name;
      for (const Attribute& attribute : node.attributes) {
        if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) add(*tensor);
      }
      for (const Graph* subgraph : node.subgraphs()) add(*subgraph);
    }
  }

  /// The operator in the file that `node` does the work of, which is another where a function was inlined.
  OperatorCount& owner_of(const Node& node) {
    std::string owner = operator_name(node);
    for (const uint32_t origin : node.origins) {
      const auto found = operator_of_origin.find(origin);
      if (found == operator_of_origin.end()) continue;
      owner = found->second;
      if (owner == operator_name(node)) break;
    }
    return operators.try_emplace(owner, OperatorCount{owner}).first->second;
  }
};

/// Returns false, and keeps the first message in `problem`, if `step` finds fault with the model.
bool attempt(std::string& problem, const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    if (problem.empty()) problem = error.what();
    return false;
  }
}

/// Infers what it can, carrying on past nodes that are wrong, and returns the operators that have no definition.
std::vector<std::string> infer_leniently(Graph& graph, std::string& problem) {
  std::set<const Node*> wrong;
  for (Node& node : graph.nodes()) {
    if (!attempt(problem, [&] { infer(node); })) wrong.insert(&node);
  }
  std::set<std::string> unsupported;
  for (const Node* node : unsupported_nodes(graph)) {
    if (!wrong.contains(node)) unsupported.insert(operator_name(*node));
  }
  return {unsupported.begin(), unsupported.end()};
}

struct Work {
  std::vector<std::pair<const Node*, Cost>> nodes;
  Cost total;
  size_t uncounted = 0;
};

bool is_sized(const Value* value) { return value == nullptr || value->fact.has_static_shape(); }

Work work_of(const Graph& graph) {
  Work work;
  for (const Node& node : graph.nodes()) {
    if (node.is("If")) {
      Work costlier;
      for (const Graph* branch : node.subgraphs()) {
        Work other = work_of(*branch);
        work.uncounted += other.uncounted;
        if (other.total.flops >= costlier.total.flops) costlier = std::move(other);
      }
      work.nodes.insert(work.nodes.end(), costlier.nodes.begin(), costlier.nodes.end());
      work.total += costlier.total;
    } else if (node.op && node.subgraphs().empty() && std::ranges::all_of(node.inputs(), is_sized) &&
               std::ranges::all_of(node.outputs(), is_sized)) {
      work.total += work.nodes.emplace_back(&node, cost_of(node)).second;
    } else {
      ++work.uncounted;
    }
  }
  return work;
}

}  // namespace

InspectReport inspect(const ModelSource& source, const SizeOptions& sizes, const std::optional<Target>& target) {
  Model model = source.read();
  InspectReport report{.model = source.name,
                       .ir_version = model.ir_version,
                       .opsets = model.opsets,
                       .inputs = model.graph->input_ports,
                       .outputs = model.graph->output_ports};
  if (target) report.placement = place(model.clone(), *target, sizes);
  Census census;
  census.add(*model.graph);

  // A fault in the sizes that the user gave is theirs to hear of. One in sizes that were assumed is a finding.
  std::string size_problem;
  if (!attempt(size_problem, [&] { report.assumed = fix_every_size(model, sizes); }) && !sizes.empty()) {
    throw Error(size_problem);
  }
  attempt(report.problem, [&] { prepare_for_engine(model, false); });
  attempt(report.problem, [&] { simplify(model, {.level = Level::kBasic, .consumer = Consumer::kEngine}); });
  report.unsupported = infer_leniently(*model.graph, report.problem);
  if (report.problem.empty()) report.problem = size_problem;

  const Work work = work_of(*model.graph);
  report.cost = work.total;
  report.uncounted_nodes = work.uncounted;
  for (const auto& [node, cost] : work.nodes) census.owner_of(*node).cost += cost;

  for (const auto& [name, count] : census.operators) {
    report.operators.push_back(count);
    report.nodes += count.nodes;
  }
  std::ranges::stable_sort(report.operators, std::greater(),
                           [](const OperatorCount& count) { return std::pair(count.cost.flops, count.nodes); });
  for (const auto& [dtype, count] : census.weights) {
    report.weights.push_back(count);
    report.all_weights.elements += count.elements;
    report.all_weights.bytes += count.bytes;
  }
  return report;
}

}  // namespace strop
