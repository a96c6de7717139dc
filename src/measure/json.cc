// The reports as JSON. docs/cli.md lists the fields.

#include "base/json.h"
#include "measure/bench.h"
#include "measure/inspect.h"
#include "measure/profile.h"
#include "measure/run.h"

namespace strop {
namespace {

template <typename T, typename Convert>
Json array_of(const std::vector<T>& items, Convert convert) {
  Json array = Json::array();
  for (const T& item : items) array.push_back(convert(item));
  return array;
}

Json assumed_json(const std::vector<AssumedSize>& assumed) {
  Json sizes = Json::object();
  for (const auto& [name, size] : assumed) sizes[name] = size;
  return sizes;
}

Json shape_json(DType dtype, const Shape& shape) {
  return dtype == DType::kUndefined || is_container(dtype) ? Json() : Json(shape);
}

Json input_json(const InputUsed& input) {
  return {{"name", input.name},
          {"dtype", name_of(input.dtype)},
          {"shape", shape_json(input.dtype, input.shape)},
          {"generated", input.generated}};
}

Json header(std::string_view command, const Setup& setup) {
  Json json = report_header(command);
  json.update({{"model", setup.model},
               {"device", setup.device},
               {"precision", setup.precision},
               {"threads", setup.threads},
               {"instruction_set", setup.instruction_set},
               {"inputs", array_of(setup.inputs, input_json)},
               {"assumed", assumed_json(setup.assumed)},
               {"images", setup.images},
               {"seed", setup.seed}});
  return json;
}

Json dim_json(const Dim& dim) {
  if (dim.is_constant()) return dim.value();
  return dim.name().empty() ? Json() : Json(dim.name());
}

Json port_json(const Port& port) {
  const Fact& fact = port.declared;
  return {{"name", port.name},
          {"dtype", name_of(fact.dtype)},
          {"shape", fact.shape ? array_of(*fact.shape, dim_json) : Json()},
          {"optional", port.is_optional},
          {"has_default", static_cast<bool>(port.default_value)}};
}

Json output_json(const NamedTensor& output) {
  const auto& [range, nans, infinities, first] = summarize(output.tensor);
  return {{"name", output.name},
          {"dtype", name_of(output.tensor.dtype())},
          {"shape", shape_json(output.tensor.dtype(), output.tensor.shape())},
          {"min", range ? Json(range->min) : Json()},
          {"max", range ? Json(range->max) : Json()},
          {"mean", range ? Json(range->mean) : Json()},
          {"nans", nans},
          {"infinities", infinities}};
}

Json with_usage(Json json, const Usage& usage) {
  json.update({{"calls", usage.calls},
               {"seconds", usage.seconds},
               {"share", usage.share},
               {"flops", usage.cost.flops},
               {"bytes", usage.cost.bytes},
               {"flops_per_second", usage.flops_per_second()},
               {"bytes_per_second", usage.bytes_per_second()}});
  return json;
}

Json fused_json(const NodeProfile& node) {
  return array_of(node.fused, [](const SourceNode& fused) {
    return Json{{"name", fused.name}, {"op", fused.op_type}};
  });
}

Json node_json(const NodeProfile& node) {
  return with_usage({{"name", node.name},
                     {"op", node.op},
                     {"kernel", node.kernel},
                     {"fused", fused_json(node)},
                     {"output_shape", node.output_shape}},
                    node.usage);
}

}  // namespace

std::string to_json(const RunReport& report) {
  Json json = header("run", report.setup);
  json.update({{"seconds", report.seconds}, {"outputs", array_of(report.outputs, output_json)}});
  return dump(json);
}

std::string to_json(const InspectReport& report) {
  Json opsets = Json::object();
  for (const auto& [domain, version] : report.opsets) opsets[domain.empty() ? "ai.onnx" : domain] = version;
  const auto operator_json = [](const OperatorCount& count) {
    return Json{{"op", count.op}, {"nodes", count.nodes}, {"flops", count.cost.flops}};
  };
  const auto weight_json = [](const WeightCount& count) {
    return Json{{"dtype", name_of(count.dtype)}, {"elements", count.elements}, {"bytes", count.bytes}};
  };
  Json json = report_header("inspect");
  json.update({{"model", report.model},
               {"ir_version", report.ir_version},
               {"opsets", opsets},
               {"inputs", array_of(report.inputs, port_json)},
               {"outputs", array_of(report.outputs, port_json)},
               {"nodes", report.nodes},
               {"operators", array_of(report.operators, operator_json)},
               {"weight_elements", report.all_weights.elements},
               {"weight_bytes", report.all_weights.bytes},
               {"weights", array_of(report.weights, weight_json)},
               {"assumed", assumed_json(report.assumed)},
               {"flops", report.cost.flops},
               {"matrix_flops", report.cost.matrix_flops},
               {"uncounted_nodes", report.uncounted_nodes},
               {"unsupported", report.unsupported},
               {"problem", report.problem.empty() ? Json() : Json(report.problem)}});
  return dump(json);
}

std::string to_json(const BenchReport& report) {
  Json latency{{"mean", report.latency.mean}, {"min", report.latency.min}, {"max", report.latency.max}};
  for (const auto& [percent, seconds] : report.latency.percentiles) {
    latency["p" + std::to_string(percent)] = seconds ? Json(*seconds) : Json();
  }
  Json json = header("bench", report.setup);
  json.update({{"warmup_runs", report.warmup_runs},
               {"runs", report.latency.runs},
               {"latency_seconds", latency},
               {"runs_per_second", report.runs_per_second},
               {"load_seconds", report.load_seconds},
               {"first_result_seconds", report.first_result_seconds},
               {"session_bytes", report.session_bytes},
               {"peak_resident_bytes", report.peak_resident_bytes}});
  return dump(json);
}

std::string to_json(const ProfileReport& report) {
  const auto operator_json = [](const OperatorProfile& entry) { return with_usage({{"op", entry.op}}, entry.usage); };
  Json json = header("profile", report.setup);
  json.update({{"runs", report.runs},
               {"run_seconds", report.run_seconds},
               {"kernel_seconds", report.kernel_seconds},
               {"operators", array_of(report.operators, operator_json)},
               {"nodes", array_of(report.nodes, node_json)}});
  return dump(json);
}

std::string to_chrome_trace(const ProfileReport& report) {
  Json events = Json::array();
  const auto add = [&](std::string_view category, const std::string& name, int64_t start_ns, int64_t end_ns,
                       const Json& args) {
    events.push_back({{"cat", category},
                      {"name", name},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", static_cast<double>(start_ns - report.timeline.front().start_ns) / 1000},
                      {"dur", static_cast<double>(end_ns - start_ns) / 1000},
                      {"args", args}});
  };
  for (const TimelineRun& run : report.timeline) {
    for (const TimelineSpan& span : run.spans) {
      const NodeProfile& node = report.nodes[span.node];
      add("Node", node.name + "_kernel_time", span.start_ns, span.end_ns,
          {{"op_name", node.op},
           {"provider", report.setup.device},
           {"kernel", node.kernel},
           {"fused", fused_json(node)},
           {"output_shape", node.output_shape}});
    }
    add("Session", "model_run", run.start_ns, run.end_ns, report_header("trace"));
  }
  return dump(events, -1);
}

}  // namespace strop
