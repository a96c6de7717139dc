#include "runtime/partition.h"

#include <algorithm>

#include "ops/operator.h"
#include "runtime/arrangement.h"
#include "runtime/control.h"

namespace strop {
namespace {

/// Grows one region, and knows which of its values can be computed when a plan is made.
class RegionBuilder {
 public:
  explicit RegionBuilder(Backend* backend) : placement_{backend}, is_on_device_(is_device(backend)) {}

  bool can_take(const Assignment& assignment) const {
    if (assignment.backend == nullptr || assignment.backend != placement_.backend) return false;
    const Node& node = *assignment.node;
    const std::vector<const Value*> operands =
        must_fold(assignment) && !node.op->reads_only_shapes ? all_operands(node) : sizing_operands(node);
    return std::all_of(operands.begin(), operands.end(),
                       [&](const Value* v) { return !inside(v) || early_.contains(v); });
  }

  /// `from_shapes` are the graph's values that follow from shapes.
  void add(const Assignment& assignment, const std::unordered_set<const Value*>& from_shapes) {
    const Node& node = *assignment.node;
    members_.insert(&node);
    region_.nodes.push_back(&node);
    if (assignment.is_fallback()) placement_.fallbacks.push_back(assignment);
    for (const Value* operand : sizing_operands(node)) mark_sizing(operand);
    const auto is_early = [&](const Value* v) {
      return v == nullptr || (inside(v) ? early_.contains(v) : is_small(*v));
    };
    if (node.op->reads_only_shapes || must_fold(assignment) ||
        (!node.op->random && std::all_of(node.inputs().begin(), node.inputs().end(), is_early))) {
      early_.insert(node.outputs().begin(), node.outputs().end());
    }
    if (must_fold(assignment)) {
      for (const Value* output : node.outputs()) mark_sizing(output);
    }
    // As part of the plan's key, they need no copy.
    for (const Value* input : node.inputs()) {
      if (is_on_device_ && from_shapes.contains(input)) mark_sizing(input);
    }
  }

  Placement finish() && {
    std::unordered_set<const Value*> seen;
    for (const Node* node : region_.nodes) {
      for (const Value* operand : all_operands(*node)) {
        if (!inside(operand) && !operand->is_constant() && seen.insert(operand).second) {
          region_.inputs.push_back(operand);
        }
      }
      for (const Value* output : node->outputs()) {
        const auto is_outside = [&](const Use& use) { return !members_.contains(use.node); };
        if (output != nullptr && !output->is_constant() &&
            std::any_of(output->uses().begin(), output->uses().end(), is_outside)) {
          region_.outputs.push_back(output);
        }
      }
    }
    placement_.region = std::move(region_);
    return std::move(placement_);
  }

 private:
  bool inside(const Value* value) const { return members_.contains(value->producer()); }

  /// A device may have no kernel for it.
  bool must_fold(const Assignment& assignment) const { return is_on_device_ && assignment.is_folded(); }

  void mark_sizing(const Value* root) {
    for (std::vector<const Value*> stack = {root}; !stack.empty();) {
      const Value* value = stack.back();
      stack.pop_back();
      if (value == nullptr || !region_.sizing.insert(value).second) continue;
      if (inside(value) && !value->producer()->op->reads_only_shapes) {
        stack.insert(stack.end(), value->producer()->inputs().begin(), value->producer()->inputs().end());
      }
    }
  }

  Placement placement_;
  bool is_on_device_;
  Region region_;
  std::unordered_set<const Node*> members_;
  std::unordered_set<const Value*> early_;
};

std::vector<Need> needs_of(const Placement& placement) {
  const Region& region = placement.region;
  const bool is_on_device = is_device(placement.backend);
  std::unordered_map<const Value*, Need> by_value;
  for (const Node* node : region.nodes) {
    for (size_t i = 0; i < node->inputs().size() && !node->op->reads_only_shapes; ++i) {
      if (!carries_input(*node, i)) by_value[node->input(i)] = {.on_host = !is_on_device, .device_reads = is_on_device};
    }
  }
  for (const auto& [graph, placements] : placement.bodies) {
    for (auto [value, need] : total_needs(*graph, placements)) {
      if (!region.nodes[0]->is("If") && need.device_reads > 0) need.device_reads = 2;
      by_value[value] += need;
    }
  }
  std::vector<Need> needs;
  for (const Value* input : region.inputs)
    needs.push_back(region.sizing.contains(input) ? Need{.on_host = true} : by_value[input]);
  return needs;
}

}  // namespace

Need& Need::operator+=(const Need& other) {
  on_host |= other.on_host;
  device_reads += other.device_reads;
  return *this;
}

std::vector<Placement> partition(const Graph& graph, std::span<Backend* const> backends, bool may_fall_back) {
  std::vector<Assignment> assignments = assign(graph, backends);
  if (!backends.empty() && is_device(backends[0]))
    assignments = arrange(std::move(assignments), backends, may_fall_back);

  std::vector<Placement> placements;
  std::optional<RegionBuilder> open;
  std::unordered_set<const Value*> from_shapes;
  for (const Assignment& assignment : assignments) {
    if (!open || !open->can_take(assignment)) {
      if (open) placements.push_back(std::move(*open).finish());
      open.emplace(assignment.backend);
    }
    open->add(assignment, from_shapes);
    if (assignment.role == Assignment::Role::kShapes)
      from_shapes.insert(assignment.node->outputs().begin(), assignment.node->outputs().end());
  }
  if (open) placements.push_back(std::move(*open).finish());

  for (Placement& placement : placements) {
    for (const Graph* body : placement.region.nodes[0]->subgraphs())
      placement.bodies.push_back({body, partition(*body, backends, may_fall_back)});
    placement.needs = needs_of(placement);
  }
  return placements;
}

std::unordered_map<const Value*, Need> total_needs(const Graph& graph, std::span<const Placement> placements) {
  std::unordered_map<const Value*, Need> totals;
  for (const Placement& placement : placements) {
    for (size_t i = 0; i < placement.needs.size(); ++i) totals[placement.region.inputs[i]] += placement.needs[i];
  }
  for (size_t i = 0; graph.owner() != nullptr && i < graph.outputs().size(); ++i)
    totals[graph.outputs()[i]].on_host |= !carried_output(*graph.owner(), i);
  return totals;
}

std::string describe(const Region& region) {
  const size_t more = region.nodes.size() - 1;
  return describe(*region.nodes[0]) + (more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace strop
