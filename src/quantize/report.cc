#include "quantize/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "measure/json.h"
#include "quantize/quantize.h"

namespace strop {
namespace {

constexpr std::string_view kModes[] = {"static", "dynamic", "int4", "f16"};
constexpr std::string_view kForms[] = {"portable", "strop", "tensorrt"};
constexpr std::string_view kMethods[] = {"minmax", "percentile", "entropy", "mse"};
// Nodes that stay in float for one reason are counted, past this many.
constexpr ptrdiff_t kMostAlike = 3;

int position_of(std::string_view name, std::span<const std::string_view> choices, std::string_view what) {
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end())
    fail("'{}' is not a {}: choose from {}", name, what, fmt::format("{}", fmt::join(choices, ", ")));
  return static_cast<int>(found - choices.begin());
}

std::string describe(const quant::Scheme& scheme) {
  const std::string_view mode = kModes[static_cast<int>(scheme.mode)];
  if (scheme.mode == quant::Mode::kInt4) return fmt::format("{}, in blocks of {}", mode, scheme.block_size);
  if (scheme.mode != quant::Mode::kStatic) return std::string(mode);
  return fmt::format("{}, {} form, {} ranges", mode, kForms[static_cast<int>(scheme.form)],
                     kMethods[static_cast<int>(scheme.method)]);
}

std::string layer_tables(const std::vector<LayerReport>& layers) {
  Table kept("<<<"), measured("<<>");
  std::map<std::string, ptrdiff_t> listed;
  std::vector<const LayerReport*> sensitive;
  for (const LayerReport& layer : layers) {
    if (layer.is_quantized && layer.sensitivity) sensitive.push_back(&layer);
    if (layer.reason.empty()) continue;
    const ptrdiff_t alike = std::ranges::count(layers, layer.reason, &LayerReport::reason);
    if (++listed[layer.reason] > 1 && alike > kMostAlike) continue;
    kept.add_row({alike > kMostAlike ? fmt::format("{} and {} more", layer.name, alike - 1) : layer.name, layer.op,
                  layer.reason});
  }
  std::ranges::stable_sort(sensitive, std::greater(), &LayerReport::sensitivity);
  for (const LayerReport* layer : sensitive)
    measured.add_row({layer->name, layer->op, fmt::format("{:.1e}", *layer->sensitivity)});
  return (listed.empty() ? "" : "Kept in float\n" + kept.str() + "\n") +
         (sensitive.empty() ? "" : "Quantised, with the error of each alone\n" + measured.str() + "\n");
}

}  // namespace

quant::Mode parse_mode(std::string_view name) { return static_cast<quant::Mode>(position_of(name, kModes, "mode")); }
quant::Form parse_form(std::string_view name) { return static_cast<quant::Form>(position_of(name, kForms, "form")); }
quant::Method parse_method(std::string_view name) {
  return static_cast<quant::Method>(position_of(name, kMethods, "method"));
}

std::string quant::summarize(const Score& score) {
  std::string text = fmt::format("error {:.2g}", score.error);
  if (score.errors.size() > 1)
    text += fmt::format(" in '{}'",
                        std::ranges::max(score.errors, {}, [](const auto& entry) { return entry.second; }).first);
  if (score.agreement) text += fmt::format(", top-1 agreement {:.1f}%", 100 * *score.agreement);
  if (score.metric) text += fmt::format(", score {:.4g} against {:.4g} in float", *score.metric, *score.float_metric);
  return text;
}

Json quant::to_json_value(const Score& score) {
  Json errors = Json::object();
  for (const auto& [name, error] : score.errors) errors[name] = error;
  return {{"samples", score.samples},
          {"error", score.error},
          {"errors", errors},
          {"agreement", or_null(score.agreement)},
          {"metric", or_null(score.metric)},
          {"float_metric", or_null(score.float_metric)}};
}

std::string to_text(const QuantizeReport& report) {
  const auto quantized = std::ranges::count(report.layers, true, &LayerReport::is_quantized);
  const auto smoothed =
      std::ranges::count_if(report.layers, [](const auto& layer) { return layer.is_quantized && layer.is_smoothed; });
  Table table("<<");
  table.add_row({"Mode", describe(report.scheme)});
  table.add_row({"Layers", fmt::format("{} of {} quantised{}", quantized, report.layers.size(),
                                       smoothed > 0 ? fmt::format(", {} of them smoothed", smoothed) : "")});
  table.add_row({"Samples", fmt::format("{} to calibrate, {} to search, {} held out{}", report.calibration_samples,
                                        report.search_samples, report.score ? report.score->samples : 0,
                                        report.inputs_are_generated ? " (generated)" : "")});
  if (report.bytes > 0)
    table.add_row({"Weights", fmt::format("{} -> {}", format_bytes(static_cast<double>(report.float_bytes)),
                                          format_bytes(static_cast<double>(report.bytes)))});
  if (report.seconds)
    table.add_row(
        {"Latency", fmt::format("{} -> {}", format_seconds(*report.float_seconds), format_seconds(*report.seconds))});
  table.add_row({"Held out", report.score ? summarize(*report.score) : "not checked"});
  table.add_row(
      {"Budget", report.budget.empty() ? "none" : report.budget + (report.failure.empty() ? ": met" : ": not met")});
  return layer_tables(report.layers) + table.str("");
}

std::string to_json(const QuantizeReport& report) {
  const auto layer_json = [](const LayerReport& layer) -> Json {
    return {{"name", layer.name},
            {"op", layer.op},
            {"quantized", layer.is_quantized},
            {"smoothed", layer.is_quantized && layer.is_smoothed},
            {"sensitivity", or_null(layer.sensitivity)},
            {"reason", layer.reason}};
  };
  Json json = report_header("quantize");
  json["mode"] = kModes[static_cast<int>(report.scheme.mode)];
  if (report.scheme.mode == quant::Mode::kStatic) {
    json["form"] = kForms[static_cast<int>(report.scheme.form)];
    json["method"] = kMethods[static_cast<int>(report.scheme.method)];
  }
  json.update({{"budget", report.budget},
               {"failure", report.failure.empty() ? Json() : Json(report.failure)},
               {"calibration_samples", report.calibration_samples},
               {"search_samples", report.search_samples},
               {"generated_inputs", report.inputs_are_generated},
               {"held_out", or_null(report.score, quant::to_json_value)},
               {"float_weight_bytes", report.float_bytes},
               {"weight_bytes", report.bytes},
               {"float_seconds", or_null(report.float_seconds)},
               {"seconds", or_null(report.seconds)},
               {"layers", array_of(report.layers, layer_json)},
               {"warnings", report.warnings}});
  return dump(json);
}

}  // namespace strop
