#include "optimize/optimize.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "ops/infer.h"
#include "optimize/census.h"
#include "optimize/checked_rewrite.h"
#include "optimize/float_type.h"
#include "optimize/interface.h"
#include "optimize/tuning.h"
#include "rewrite/opset.h"
#include "targets/lowering.h"
#include "verify/sizes.h"

namespace strop {
namespace {

void change_interface(Model& model, const OptimizeOptions& options) {
  Graph& graph = *model.graph;
  if (options.freeze_defaults) freeze_defaults(graph);
  drop_outputs(graph, options.drop_outputs);
  if (options.inputs.empty() && options.outputs.empty()) return fix_input_shapes(model, options.sizes, true);

  // A size may be meant for an input that the cut removes, or for one that it makes.
  SizeOptions before, after;
  for (const auto& entry : options.sizes.shapes) {
    (std::ranges::count(graph.input_ports, entry.first, &Port::name) > 0 ? before : after).shapes.insert(entry);
  }
  for (const auto& entry : options.sizes.dims) (has_input_dim(graph, entry.first) ? before : after).dims.insert(entry);
  fix_input_shapes(model, before, /*overwrite=*/true);
  cut_graph(model, options.inputs, options.outputs);
  fix_input_shapes(model, after, /*overwrite=*/true);
}

/// Old exporters list every weight as an input, which blocks most rules.
void warn_of_defaults(const Graph& graph, OptimizeReport& report) {
  const auto count = std::ranges::count_if(graph.input_ports, [](const Port& port) { return !!port.default_value; });
  if (count == 0) return;
  report.warnings.push_back(
      fmt::format("No rule folds an initializer that is also an input, and the model has {}. --freeze-defaults makes "
                  "them constants.",
                  count));
}

void change_opset(Model& model, const OptimizeOptions& options, OptimizeReport& report) {
  const Target target = options.target.value_or(Target());
  const int opset = options.opset != 0 ? options.opset : target.nearest_opset(model.opset());
  if (opset != target.nearest_opset(opset)) {
    fail("the target {} takes opsets {} to {}, not {}", target.name, target.lowest_opset, target.highest_opset, opset);
  }
  if (opset >= model.opset()) {
    if (opset > model.opset() || options.opset != 0) raise_opset(model, opset);
    return;
  }
  // Older opsets take as attributes what newer ones take as inputs, so those must be folded first.
  OptimizeOptions folding{.simplify = options.simplify, .keep_weights = options.keep_weights};
  folding.simplify.level = std::min(options.simplify.level, Level::kBasic);
  rewrite_unchecked(model, folding, report);
  report.warnings.clear();  // The rules will give them again.
  for (const auto& [rule, count] : lower_opset(model, opset, target)) report.rules[rule] += count;
}

std::optional<double> measure_conversion(const Model& before, const Model& after, CheckOptions options) {
  options.runs = 1;
  options.tolerance = std::numeric_limits<double>::infinity();
  std::optional<double> largest;
  for (const RunCheck& run : verify(before, after, options, {.simplify = false}).runs) {
    for (const OutputCheck& output : run.outputs) largest = std::max(largest.value_or(0), output.error);
  }
  return largest;
}

void convert(Model& model, const OptimizeOptions& options, OptimizeReport& report) {
  const std::string_view type = name_of(*options.float_type);
  if (options.progress) options.progress(fmt::format("converting to {}", type));
  const Model before = model.clone();
  if (const size_t kept = convert_float_type(model, *options.float_type)) {
    report.warnings.push_back(fmt::format("{} could not be converted to {}.", plural(kept, "node"), type));
  }
  // The conversion leaves Casts that do nothing. A rule that the check caught gets no second chance.
  OptimizeOptions tidying{.target = options.target, .simplify = options.simplify, .keep_weights = options.keep_weights};
  tidying.simplify.level = std::min(options.simplify.level, Level::kBasic);
  for (const LeftOut& fault : report.left_out) tidying.simplify.skip.push_back(fault.rule);
  OptimizeReport unused;
  rewrite_unchecked(model, tidying, unused);
  if (report.check && !report.check->runs.empty()) {
    report.conversion_error = measure_conversion(before, model, options.check);
  }
}

}  // namespace

DType parse_float_type(std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (dtype != DType::kF16 && dtype != DType::kF32) fail("the float type must be fp16 or fp32, not '{}'", name);
  return *dtype;
}

OptimizeReport optimize(Model& model, const OptimizeOptions& options) {
  OptimizeReport report{.before = take_census(model)};
  change_interface(model, options);
  Model original = options.verify ? model.clone() : Model();
  change_opset(model, options, report);
  warn_of_defaults(*model.graph, report);
  const OptimizeOptions chosen = options.engine ? choose_fastest(model, options, report) : options;
  if (options.verify) {
    rewrite_checked(model, std::move(original), chosen, report);
  } else {
    rewrite_unchecked(model, chosen, report);
  }
  if (!options.sizes.empty()) declare_output_sizes(*model.graph);
  if (options.float_type && !report.failed()) convert(model, chosen, report);
  if (options.target) report.placement = place(model.clone(), *options.target, options.check.sizes);
  report.after = take_census(model);
  return report;
}

}  // namespace strop
