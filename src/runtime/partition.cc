#include "runtime/partition.h"

#include <algorithm>

#include "base/log.h"
#include "ops/composite.h"

namespace strop {
namespace {

bool is_plain(const Value* value) {
  return value == nullptr || !(is_container(value->fact.dtype) || value->fact.dtype == DType::kString);
}

bool can_be_planned(const Node& node) {
  return !node.op->data_dependent && node.subgraphs().empty() && node.as<Composite>() == nullptr &&
         std::all_of(node.inputs().begin(), node.inputs().end(), is_plain) &&
         std::all_of(node.outputs().begin(), node.outputs().end(), is_plain);
}

Backend* choose_backend(const Node& node, std::span<Backend* const> backends) {
  if (!can_be_planned(node)) return nullptr;
  for (Backend* backend : backends) {
    const std::optional<std::string> reason = backend->refusal(node);
    if (!reason) return backend;
    log(LogLevel::kInfo, "{} does not run on {}: {}", describe(node), backend->name(), *reason);
  }
  return nullptr;
}

/// Grows one region, and knows which of its values can be computed when a plan is made.
class RegionBuilder {
 public:
  bool can_take(const Node& node) const {
    const std::vector<const Value*> operands = sizing_operands(node);
    return std::all_of(operands.begin(), operands.end(),
                       [&](const Value* v) { return !inside(v) || early_.contains(v); });
  }

  void add(const Node& node) {
    for (const Value* operand : sizing_operands(node)) mark_sizing(operand);
    const auto is_early = [&](const Value* v) {
      return v == nullptr || (inside(v) ? early_.contains(v) : is_small(*v));
    };
    if (node.op->reads_only_shapes ||
        (!node.op->random && std::all_of(node.inputs().begin(), node.inputs().end(), is_early))) {
      early_.insert(node.outputs().begin(), node.outputs().end());
    }
    members_.insert(&node);
    region_.nodes.push_back(&node);
  }

  Region finish() && {
    std::unordered_set<const Value*> seen;
    for (const Node* node : region_.nodes) {
      std::vector<Value*> operands = node->captures();
      operands.insert(operands.end(), node->inputs().begin(), node->inputs().end());
      for (const Value* operand : operands) {
        if (operand != nullptr && !inside(operand) && !operand->is_constant() && seen.insert(operand).second) {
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
    return std::move(region_);
  }

 private:
  bool inside(const Value* value) const { return members_.contains(value->producer()); }

  /// Whether a plan may be keyed by this value's elements without being remade for every image or sentence.
  static bool is_small(const Value& value) {
    const Fact& fact = value.fact;
    if (fact.is_constant() || fact.symbolic) return true;
    return fact.has_static_shape() && fact.rank() <= 1 && fact.size().value() <= kMaxSymbolicElements;
  }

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

  Region region_;
  std::unordered_set<const Node*> members_;
  std::unordered_set<const Value*> early_;
};

}  // namespace

std::vector<Placement> partition(const Graph& graph, std::span<Backend* const> backends) {
  std::vector<Placement> placements;
  std::optional<RegionBuilder> open;
  Backend* current = nullptr;
  const auto close = [&] {
    if (open) placements.push_back({current, std::move(*open).finish()});
    open.reset();
  };
  for (const Node& node : graph.nodes()) {
    Backend* backend = choose_backend(node, backends);
    if (open && (backend == nullptr || backend != current || !open->can_take(node))) close();
    if (!open) open.emplace();
    current = backend;
    open->add(node);
  }
  close();
  return placements;
}

std::unique_ptr<Program> compile_region(const Region& region, Backend*& backend, std::span<Backend* const> backends,
                                        std::string* failure) {
  const auto takes_all = [&](const Backend* other) {
    return std::ranges::none_of(region.nodes, [&](const Node* node) { return other->refusal(*node).has_value(); });
  };
  for (;;) {
    try {
      return backend->compile(region);
    } catch (const Error& error) {
      const auto next = std::find_if(std::ranges::find(backends, backend) + 1, backends.end(), takes_all);
      if (next == backends.end()) throw;
      backend = *next;
      if (failure != nullptr) *failure = error.what();
      if (failure == nullptr) log(LogLevel::kWarning, "{}; that region runs on {}", error.what(), backend->name());
    }
  }
}

void announce_fallback(const Graph& graph, const Backend& backend, bool allowed) {
  const auto left = std::ranges::count_if(
      graph.nodes(), [&](const Node& node) { return !can_be_planned(node) || backend.refusal(node).has_value(); });
  if (left == 0) return;
  if (!allowed) fail("{} leaves {} of {} nodes to the CPU", backend.name(), left, graph.nodes().size());
  log(LogLevel::kWarning, "{0} leaves {1} of {2} nodes to the CPU: 'strop inspect --device {0}' says why",
      backend.name(), left, graph.nodes().size());
}

std::vector<const Value*> sizing_operands(const Node& node) {
  std::vector<const Value*> operands;
  for (size_t i = 0; i < std::min<size_t>(node.inputs().size(), 32); ++i) {
    if ((node.op->sizing_inputs >> i & 1) != 0 && node.input(i) != nullptr) operands.push_back(node.input(i));
  }
  return operands;
}

std::string describe(const Region& region) {
  const size_t more = region.nodes.size() - 1;
  return describe(*region.nodes[0]) + (more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace strop
