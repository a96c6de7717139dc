#include "rewrite/prepare.h"

#include "base/log.h"
#include "ops/composite.h"
#include "ops/infer.h"
#include "rewrite/functions.h"
#include "rewrite/simplify.h"

namespace strop {
namespace {

// What is not folded is computed on every run, and takes as much memory then.
constexpr size_t kEngineGrowthBudget = size_t{512} << 20;

/// A `Session` does not insist that sizes with one name are equal, so nothing may be concluded from the names.
void forget_size_names(Graph& graph) {
  for (Value* input : graph.inputs()) {
    if (!input->fact.shape) continue;
    for (Dim& dim : *input->fact.shape) {
      if (!dim.is_constant()) dim = Dim::unknown();
    }
  }
}

}  // namespace

void prepare_for_engine(Model& model, bool simplify, std::vector<std::string> skipped_rules) {
  forget_size_names(*model.graph);
  inline_functions(model, Consumer::kEngine);
  infer(*model.graph);
  require_supported(*model.graph);
  expand_composites(*model.graph);
  if (!simplify) return;
  const SimplifyReport report = strop::simplify(
      model, {.consumer = Consumer::kEngine, .skip = std::move(skipped_rules), .growth_budget = kEngineGrowthBudget});
  for (const auto& [rule, count] : report.applications) log(LogLevel::kInfo, "{} applied {} times", rule, count);
  expand_composites(*model.graph);  // Folding may have settled what a formula was waiting for.
}

}  // namespace strop
