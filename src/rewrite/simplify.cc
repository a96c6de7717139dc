#include "rewrite/simplify.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "graph/walk.h"
#include "ops/custom.h"
#include "ops/infer.h"
#include "ops/normalization.h"
#include "rewrite/driver.h"
#include "rewrite/functions.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"none", "basic", "extended", "all"};

bool is_skipped(std::string_view name, const SimplifyOptions& options) {
  return std::ranges::count(options.skip, name) != 0;
}

void check_skipped_names(const SimplifyOptions& options) {
  std::set<std::string_view> known;
  for (const RuleInfo& rule : list_rules()) known.insert(rule.name);
  for (const Rule* rule : options.extra_rules) known.insert(rule->info().name);
  for (const std::string& name : options.skip) {
    if (!known.contains(name)) fail("there is no rule named '{}'", name);
  }
}

std::vector<const Rule*> choose_rules(const SimplifyOptions& options) {
  std::vector<const Rule*> rules = options.extra_rules;
  for (const Rule& rule : standard_rules()) {
    if (rule.info().level <= options.level) rules.push_back(&rule);
  }
  std::erase_if(rules, [&](const Rule* rule) { return is_skipped(rule->info().name, options); });
  return rules;
}

/// ONNX says that sizes with one name are equal. But exporters also write one word for every size that they do not
/// know, so a name that stands on two axes of one input is not trusted.
void separate_placeholder_sizes(Graph& graph) {
  std::set<std::string, std::less<>> placeholders;
  for (const Value* input : graph.inputs()) {
    std::set<std::string> seen;
    for (const Dim& dim : input->fact.shape.value_or(Dims())) {
      if (!dim.name().empty() && !seen.emplace(dim.name()).second) placeholders.emplace(dim.name());
    }
  }
  for (Value* input : graph.inputs()) {
    if (!input->fact.shape) continue;
    for (Dim& dim : *input->fact.shape) {
      if (placeholders.contains(dim.name())) dim = Dim::unknown();
    }
  }
}

/// The sizes that a file declares for an unknown operator's outputs are often those of one run. So rules see only the
/// types and ranks, and the sizes are put back for the writer.
class HiddenShapes {
 public:
  explicit HiddenShapes(const Model& model) {
    for_each_hint(model, [&](Value& value) {
      declared_[key(value)] = *value.fact.shape;
      value.fact.shape = unknown_dims(value.fact.rank());
    });
  }

  void restore(const Model& model) const {
    for_each_hint(model, [&](Value& value) {
      if (const auto found = declared_.find(key(value)); found != declared_.end()) value.fact.shape = found->second;
    });
  }

 private:
  using Key = std::pair<std::vector<uint32_t>, std::string>;

  static Key key(const Value& value) { return {value.producer()->origins, value.name}; }

  static void for_each_hint(const Model& model, const std::function<void(Value&)>& visit) {
    for_each_node(model, [&](Node& node) {
      if (Registry::standard().find(node.domain, node.op_type, node.version) != nullptr) return;
      if (find_custom_operator(node)) return;
      for (Value* output : node.outputs()) {
        if (output != nullptr && output->fact.shape) visit(*output);
      }
    });
  }

  std::map<Key, Dims> declared_;
};

void warn_of_training_mode(const Node& node, std::vector<std::string>& warnings) {
  if (node.is("Dropout") && scalar_of(node.input(2)) == 1) {
    warnings.push_back(describe(node) + " is in training mode, so the model's results are random.");
  } else if (const auto* norm = node.as<BatchNorm>(); norm != nullptr && norm->training) {
    warnings.push_back(describe(node) + " is in training mode, so its results depend on the whole batch.");
  }
}

int default_opset(const std::vector<OpsetImport>& opsets) {
  const auto found = std::ranges::find_if(opsets, [](const OpsetImport& opset) { return opset.domain.empty(); });
  return found != opsets.end() ? found->version : 0;
}

}  // namespace

Level parse_level(std::string_view name) {
  const auto* found = std::ranges::find(kLevelNames, name);
  if (found == kLevelNames.end()) fail("the level must be none, basic, extended or all, not '{}'", name);
  return static_cast<Level>(found - kLevelNames.begin());
}

std::string_view name_of(Level level) { return kLevelNames[static_cast<size_t>(level)]; }

SimplifyReport simplify(Model& model, const SimplifyOptions& options) {
  if (!options.skip.empty()) check_skipped_names(options);
  SimplifyReport report;
  if (options.level == Level::kNone) {
    infer(*model.graph);
  } else {
    if (!is_skipped(kInlineFunctions.name, options)) {
      if (const size_t calls = inline_functions(model, options.consumer)) {
        report.applications[std::string(kInlineFunctions.name)] = calls;
      }
    }
    separate_placeholder_sizes(*model.graph);
    const std::vector<const Rule*> rules = choose_rules(options);
    const int opset = options.consumer == Consumer::kEngine ? kNewestOpset : model.opset();
    const HiddenShapes hints(model);
    Driver(rules, opset, options, report).run(*model.graph);
    for (Function& function : model.functions) {
      Driver(rules, default_opset(function.opsets), options, report).run(*function.body, /*is_function_body=*/true);
    }
    hints.restore(model);
  }
  for_each_node(model, [&](const Node& node) { warn_of_training_mode(node, report.warnings); });
  return report;
}

std::vector<RuleInfo> list_rules() {
  std::vector<RuleInfo> list = {kInlineFunctions, kRemoveDeadNodes};
  for (const Rule& rule : standard_rules()) {
    if (std::ranges::count(list, rule.info().name, &RuleInfo::name) == 0) list.push_back(rule.info());
  }
  std::ranges::stable_sort(list, {}, &RuleInfo::level);
  return list;
}

}  // namespace strop
