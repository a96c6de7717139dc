// The reports as text for a terminal.

#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>

#include "measure/inspect.h"
#include "measure/run.h"
#include "measure/text.h"

namespace strop {
namespace {

// Past these, a list is cut short; the JSON has all of it.
constexpr size_t kInputsShown = 8;

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ") {
  return fmt::format("{}", fmt::join(parts, separator));
}

void add_assumed(Table& table, const std::vector<AssumedSize>& assumed) {
  if (!assumed.empty()) table.add_row({"Assumed", describe(assumed) + " (set with --dim or --shape)"});
}

std::string ports_text(std::string_view title, const std::vector<Port>& ports) {
  Table table("<<<");
  size_t defaults = 0;
  for (const Port& port : ports) {
    // Some exporters list every weight as an input.
    if (port.default_value && ++defaults > kInputsShown) continue;
    table.add_row({port.name, describe(port.declared),
                   port.default_value ? "has a default"
                   : port.is_optional ? "optional"
                                      : ""});
  }
  const std::string rest =
      defaults > kInputsShown ? fmt::format("  and {} more with a default\n", defaults - kInputsShown) : "";
  return fmt::format("\n{}\n{}{}", title, ports.empty() ? "  none\n" : table.str(), rest);
}

std::string operators_text(const InspectReport& report) {
  Table table("<>>><");
  table.add_row({"Operator", "Nodes", "FLOPs", "Share"});
  for (const OperatorCount& count : report.operators) {
    const double flops = count.cost.flops;
    table.add_row({count.op, std::to_string(count.nodes), rate(flops),
                   flops > 0 ? percent(flops / report.cost.flops) : "",
                   std::ranges::count(report.unsupported, count.op) > 0 ? "unsupported" : ""});
  }
  return "\n" + table.str("");
}

std::string weights_text(const InspectReport& report) {
  std::vector<std::string> parts;
  for (const WeightCount& count : report.weights) {
    parts.push_back(fmt::format("{} {}", format_count(static_cast<double>(count.elements)), name_of(count.dtype)));
  }
  if (parts.empty()) return "none";
  return fmt::format("{}: {}", format_bytes(static_cast<double>(report.all_weights.bytes)), join(parts));
}

std::string output_text(const NamedTensor& output) {
  const Tensor& tensor = output.tensor;
  const TensorSummary summary = summarize(tensor);
  std::vector<std::string> facts;
  if (const auto& range = summary.range; range && tensor.size() > 1) {
    facts.push_back(fmt::format("min {:.6g}, max {:.6g}, mean {:.6g}", range->min, range->max, range->mean));
  }
  if (summary.nans > 0) facts.push_back(fmt::format("{} NaN", summary.nans));
  if (summary.infinities > 0) facts.push_back(fmt::format("{} infinite", summary.infinities));

  const Tensor& listed = tensor.dtype() == DType::kMap ? tensor.items()[0] : tensor;
  const int64_t length = listed.dtype() == DType::kSequence ? std::ssize(listed.items()) : listed.size();
  std::string text = fmt::format("{}: {}\n", printable(output.name), describe(tensor));
  if (!facts.empty()) text += fmt::format("  {}\n", join(facts));
  if (!summary.first.empty()) {
    text += fmt::format("  {}{}\n", printable(join(summary.first)), length > std::ssize(summary.first) ? ", ..." : "");
  }
  return text;
}

}  // namespace

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }
std::string rate(double per_second) { return per_second > 0 ? format_count(per_second) : ""; }

std::string to_text(const Setup& setup) {
  Table table("<<");
  table.add_row({"Model", setup.model});
  if (!setup.device.empty()) {
    const std::string kernels = setup.device.starts_with("cuda") ? "" : fmt::format(" ({})", setup.instruction_set);
    table.add_row({"Engine", fmt::format("{}{}, {}, {}", setup.device, kernels, setup.precision,
                                         plural(setup.threads, "thread"))});
  }
  for (size_t i = 0; i < std::min(setup.inputs.size(), kInputsShown); ++i) {
    const InputUsed& input = setup.inputs[i];
    table.add_row({i == 0 ? "Inputs" : "", fmt::format("{}: {}{}{}", input.name, name_of(input.dtype),
                                                       to_string(input.shape), input.generated ? ", generated" : "")});
  }
  if (setup.inputs.size() > kInputsShown)
    table.add_row({"", fmt::format("and {} more", setup.inputs.size() - kInputsShown)});
  for (const std::string& image : setup.images) table.add_row({"Image", image});
  add_assumed(table, setup.assumed);
  return table.str("") + "\n";
}

std::string to_text(const RunReport& report) {
  std::string text = to_text(report.setup);
  for (const NamedTensor& output : report.outputs) text += output_text(output);
  return text;
}

std::string to_text(const InspectReport& report) {
  std::vector<std::string> opsets;
  for (const OpsetImport& opset : report.opsets) {
    opsets.push_back(fmt::format("{} {}", opset.domain.empty() ? "opset" : opset.domain, opset.version));
  }
  Table table("<<");
  table.add_row({"Model", report.model});
  table.add_row({"Format", fmt::format("IR {}, {}", report.ir_version, join(opsets))});
  table.add_row({"Nodes", std::to_string(report.nodes)});
  table.add_row({"Weights", weights_text(report)});
  table.add_row({"FLOPs", fmt::format("{}, of which {} in matrix products and convolutions",
                                      format_count(report.cost.flops), format_count(report.cost.matrix_flops))});
  if (report.uncounted_nodes > 0) {
    table.add_row({"", fmt::format("not counting {} whose cost is not known before a run",
                                   plural(report.uncounted_nodes, "node"))});
  }
  add_assumed(table, report.assumed);
  return table.str("") + ports_text("Inputs", report.inputs) + ports_text("Outputs", report.outputs) +
         operators_text(report) +
         (report.problem.empty() ? "" : "\nCannot run: " + printable_lines(report.problem) + "\n") +
         (report.placement ? "\n" + to_text(*report.placement) : "");
}

}  // namespace strop
