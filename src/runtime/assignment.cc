#include "runtime/assignment.h"

#include <algorithm>

#include "base/log.h"
#include "ops/composite.h"
#include "runtime/control.h"

namespace strop {
namespace {

using Role = Assignment::Role;

template <typename Test>
bool holds_for_operands(const Node& node, Test test) {
  const auto holds = [&](const Value* value) { return value == nullptr || test(*value); };
  return std::ranges::all_of(node.inputs(), holds) && std::ranges::all_of(node.outputs(), holds);
}

/// Why no plan can hold the node, or null if one can.
const char* obstacle_to_planning(const Node& node) {
  if (!node.subgraphs().empty()) return "control flow stays on the host";
  const auto is_plain = [](const Value& v) { return !is_container(v.fact.dtype) && v.fact.dtype != DType::kString; };
  if (!holds_for_operands(node, is_plain) || (node.domain.empty() && node.op_type.starts_with("Optional")))
    return "strings, sequences, maps and optionals stay on the host";
  if (node.op->data_dependent) return "the size of its result depends on the data";
  if (node.as<Composite>() != nullptr) return "its formula needs types or shapes that are not known before the run";
  return nullptr;
}

Assignment choose_backend(const Node& node, std::span<Backend* const> backends) {
  if (const char* obstacle = obstacle_to_planning(node)) return {&node, nullptr, obstacle};
  Assignment assignment{&node};
  for (Backend* backend : backends) {
    const std::optional<std::string> reason = backend->refusal(node);
    if (!reason) return {&node, backend, std::move(assignment.reason)};
    log(LogLevel::kInfo, "{} does not run on {}: {}", describe(node), backend->name(), *reason);
    if (backend == backends[0]) assignment.reason = reason->empty() ? "the back end gives no reason" : *reason;
  }
  return assignment;
}

bool is_shape(const Value& value) { return value.producer() != nullptr && value.producer()->op->reads_only_shapes; }

/// Whether the host computes it in no time, and planning may.
bool is_slight(const Node& node) {
  return obstacle_to_planning(node) == nullptr && !node.op->random && holds_for_operands(node, [](const Value& value) {
           return value.fact.dtype != DType::kUndefined && (is_small(value) || is_shape(value));
         });
}

bool decides_a_shape(const Use& use) {
  return !use.node->is_sink() && use.index < 32 && (use.node->op->sizing_inputs >> use.index & 1) != 0;
}

void find_shape_arithmetic(std::vector<Assignment>& assignments) {
  std::unordered_set<const Value*> known;
  const auto is_known = [&](const Value* v) { return v == nullptr || v->is_constant() || known.contains(v); };
  for (Assignment& assignment : assignments) {
    const Node& node = *assignment.node;
    if (node.op->reads_only_shapes ? obstacle_to_planning(node) == nullptr
                                   : is_slight(node) && std::ranges::all_of(node.inputs(), is_known)) {
      assignment.role = Role::kShapes;
      known.insert(node.outputs().begin(), node.outputs().end());
    }
  }
}

/// Works back from the values that the host must have anyway.
void find_host_arithmetic(std::vector<Assignment>& assignments, const Backend* device) {
  std::unordered_set<const Value*> sizes, conditions, read_on_device;
  for (auto assignment = assignments.rbegin(); assignment != assignments.rend(); ++assignment) {
    const Node& node = *assignment->node;
    const auto gives = [&](const std::unordered_set<const Value*>& values, bool (*is_such_use)(const Use&)) {
      return std::ranges::any_of(node.outputs(), [&](const Value* output) {
        return output != nullptr && (values.contains(output) || std::ranges::any_of(output->uses(), is_such_use));
      });
    };
    const auto is_whole_number = [](const Value& v) {
      return is_integer(v.fact.dtype) || v.fact.dtype == DType::kBool;
    };
    if (assignment->role != Role::kWork) continue;
    const bool may_stay = is_slight(node);
    if (may_stay && gives(sizes, decides_a_shape)) {
      assignment->role = Role::kSizes;
      sizes.insert(node.inputs().begin(), node.inputs().end());
    } else if (may_stay && holds_for_operands(node, is_whole_number) && gives(conditions, steers) &&
               !gives(read_on_device, [](const Use&) { return false; })) {
      assignment->role = Role::kSteering;
      conditions.insert(node.inputs().begin(), node.inputs().end());
    } else if (assignment->backend == device) {
      read_on_device.insert(node.inputs().begin(), node.inputs().end());
    }
  }
}

}  // namespace

std::vector<Assignment> assign(const Graph& graph, std::span<Backend* const> backends) {
  std::vector<Assignment> assignments;
  for (const Node& node : graph.nodes()) assignments.push_back(choose_backend(node, backends));
  if (backends.empty() || !is_device(backends[0])) return assignments;

  find_shape_arithmetic(assignments);
  find_host_arithmetic(assignments, backends[0]);
  for (Assignment& assignment : assignments) {
    if (is_control_flow(*assignment.node)) assignment.role = Role::kControl;
    if (assignment.role != Role::kWork) assignment = {.node = assignment.node, .role = assignment.role};
    if (assignment.is_folded() || assignment.role == Role::kSteering)
      assignment.backend = choose_backend(*assignment.node, backends.subspan(1)).backend;
  }
  return assignments;
}

bool is_small(const Value& value) {
  const Fact& fact = value.fact;
  if (fact.is_constant() || fact.symbolic) return true;
  return fact.has_static_shape() && fact.rank() <= 1 && fact.size().value() <= kMaxSymbolicElements;
}

std::vector<const Value*> sizing_operands(const Node& node) {
  std::vector<const Value*> operands;
  for (size_t i = 0; i < std::min<size_t>(node.inputs().size(), 32); ++i) {
    if ((node.op->sizing_inputs >> i & 1) != 0 && node.input(i) != nullptr) operands.push_back(node.input(i));
  }
  return operands;
}

std::vector<const Value*> all_operands(const Node& node) {
  const std::vector<Value*> captures = node.captures();
  std::vector<const Value*> operands(captures.begin(), captures.end());
  std::ranges::remove_copy(node.inputs(), std::back_inserter(operands), nullptr);
  return operands;
}

}  // namespace strop
