// A profile as JSON and back, and as a Chrome trace. docs/profile.md lists the fields.

#include "measure/json.h"

#include <cmath>

#include "base/error.h"
#include "measure/profile/parts.h"
#include "measure/profile/scanner.h"

namespace strop {
namespace {

Json with_usage(Json json, const Usage& usage, const std::optional<Roofline>& roofline) {
  const bool has_roof = roofline && usage.cost.bytes > 0 && usage.seconds > 0;
  json["calls"] = usage.calls;
  json["seconds"] = usage.seconds;
  json["share"] = usage.share;
  json["flops"] = usage.cost.flops;
  json["matrix_flops"] = usage.cost.matrix_flops;
  json["bytes"] = usage.cost.bytes;
  json["flops_per_second"] = usage.flops_per_second();
  json["bytes_per_second"] = usage.bytes_per_second();
  json["bound"] = has_roof ? Json(roofline->is_compute_bound(usage.cost) ? "compute" : "memory") : Json();
  json["roof_share"] = has_roof ? Json(roofline->least_seconds(usage.cost) / usage.seconds) : Json();
  return json;
}

Json dtype_json(DType dtype) { return dtype == DType::kUndefined ? Json() : Json(name_of(dtype)); }

Json fused_json(const NodeProfile& node) {
  return array_of(node.fused, [](const SourceNode& fused) {
    return Json{{"name", fused.name}, {"op", fused.op_type}};
  });
}

Json nodes_json(const std::vector<NodeProfile>& nodes, const std::optional<Roofline>& roofline) {
  const auto input_json = [](const NodeInput& input) {
    return Json{{"dtype", dtype_json(input.dtype)}, {"shape", input.shape}, {"constant", input.is_constant}};
  };
  return array_of(nodes, [&](const NodeProfile& node) {
    return with_usage({{"name", node.name},
                       {"op", node.op},
                       {"kernel", node.kernel},
                       {"fused", fused_json(node)},
                       {"inputs", array_of(node.inputs, input_json)},
                       {"output_dtype", dtype_json(node.output_dtype)},
                       {"output_shape", or_null(node.output_shape)}},
                      node.usage, roofline);
  });
}

Json roofline_json(const Roofline& roofline) {
  return {{"flops_per_second", roofline.flops_per_second},
          {"bytes_per_second", roofline.bytes_per_second},
          {"cache_bytes_per_second", roofline.cache_bytes_per_second}};
}

Json memory_json(const MemoryProfile& memory) {
  const auto step_json = [](const MemoryProfile::Step& step) {
    return Json{{"node", step.node}, {"live_bytes", step.live_bytes}};
  };
  const auto buffer_json = [](const MemoryProfile::Buffer& buffer) {
    return Json{{"bytes", buffer.bytes},
                {"first_step", buffer.first_step},
                {"last_step", buffer.last_step},
                {"offset", or_null(buffer.offset)}};
  };
  return {{"peak_bytes", memory.peak().live_bytes},
          {"arena_bytes", memory.arena_bytes()},
          {"steps", array_of(memory.steps, step_json)},
          {"buffers", array_of(memory.buffers, buffer_json)}};
}

Json finding_json(const Finding& finding) {
  return {{"kind", finding.kind},
          {"share", finding.share},
          {"message", finding.message},
          {"next_step", finding.next_step},
          {"nodes", finding.nodes}};
}

Json difference_json(const ProfileDifference& difference) {
  const auto change_json = [](const TimeChange& change) {
    return Json{{"name", change.name},
                {"baseline_seconds", or_null(change.baseline_seconds)},
                {"seconds", or_null(change.seconds)}};
  };
  return {{"baseline", difference.baseline},
          {"baseline_run_seconds", difference.baseline_run_seconds},
          {"operators", array_of(difference.operators, change_json)},
          {"nodes", array_of(difference.nodes, change_json)}};
}

DType read_dtype(const Json& json) {
  return json.is_null() ? DType::kUndefined : dtype_in_trace(json.get<std::string>());
}

Setup read_setup(const Json& json) {
  Setup setup{.model = json.at("model"),
              .device = json.at("device"),
              .precision = json.at("precision"),
              .threads = json.at("threads"),
              .instruction_set = json.at("instruction_set"),
              .seed = json.at("seed"),
              .images = json.at("images")};
  for (const Json& input : json.at("inputs")) {
    const Json& shape = input.at("shape");
    setup.inputs.push_back({input.at("name"), read_dtype(input.at("dtype")),
                            shape.is_null() ? Shape() : shape.get<Shape>(), input.at("generated")});
  }
  for (const auto& [name, size] : json.at("assumed").items()) setup.assumed.push_back({name, size});
  return setup;
}

std::vector<NodeProfile> read_nodes(const Json& entries) {
  std::vector<NodeProfile> nodes;
  for (const Json& json : entries) {
    NodeProfile& node = nodes.emplace_back(NodeProfile{
        .name = json.at("name"),
        .op = json.at("op"),
        .kernel = json.at("kernel"),
        .output_dtype = read_dtype(json.at("output_dtype")),
        .usage = {
            json.at("calls"), json.at("seconds"), 0, {json.at("flops"), json.at("matrix_flops"), json.at("bytes")}}});
    if (const Json& shape = json.at("output_shape"); !shape.is_null()) node.output_shape = shape.get<Shape>();
    for (const Json& fused : json.at("fused")) node.fused.push_back({fused.at("name"), fused.at("op")});
    for (const Json& input : json.at("inputs")) {
      node.inputs.push_back({read_dtype(input.at("dtype")), input.at("shape").get<Shape>(), input.at("constant")});
    }
  }
  return nodes;
}

MemoryProfile read_memory(const Json& json, size_t node_count) {
  MemoryProfile memory;
  for (const Json& step : json.at("steps")) {
    memory.steps.push_back({step.at("node"), step.at("live_bytes")});
    if (memory.steps.back().node >= node_count) fail("a step names a node that is not there");
  }
  for (const Json& entry : json.at("buffers")) {
    MemoryProfile::Buffer buffer{entry.at("bytes"), entry.at("first_step"), entry.at("last_step")};
    if (std::max(buffer.first_step, buffer.last_step) >= memory.steps.size()) fail("a buffer outlives the steps");
    if (const Json& offset = entry.at("offset"); !offset.is_null()) buffer.offset = offset.get<size_t>();
    memory.buffers.push_back(buffer);
  }
  return memory;
}

ProfileReport read_report(const Json& json) {
  if (!json.contains("format") || json.at("format") != "strop.profile") fail("its format is not 'strop.profile'");
  if (const int version = json.at("version"); version != kReportVersion) {
    fail("it has version {}, and this Strop reads version {}", version, kReportVersion);
  }
  ProfileReport report{.setup = read_setup(json),
                       .engine = json.at("engine").at("name"),
                       .engine_version = json.at("engine").at("version"),
                       .runs = json.at("runs"),
                       .run_seconds = json.at("run_seconds"),
                       .nodes = read_nodes(json.at("nodes")),
                       .device_kernels = read_nodes(json.at("device_kernels")),
                       .notes = json.at("notes")};
  if (const Json& overhead = json.at("overhead"); !overhead.is_null()) report.overhead = overhead.get<double>();
  if (const Json& memory = json.at("memory"); !memory.is_null())
    report.memory = read_memory(memory, report.nodes.size());
  if (const Json use = json.value("device_memory", Json()); !use.is_null())
    report.device_memory = {
        .weights = use.at("weight_bytes"), .arenas = use.at("arena_bytes"), .peak = use.at("peak_bytes")};
  if (const Json& roof = json.at("roofline"); !roof.is_null()) {
    report.roofline = {roof.at("flops_per_second"), roof.at("bytes_per_second"), roof.at("cache_bytes_per_second")};
  }
  return report;
}

Json type_shape(DType dtype, const Shape& shape) {
  Json json;
  json[std::string(trace_name_of(dtype))] = shape;
  return json;
}

/// ONNX Runtime's, whose numbers are strings, and then Strop's own.
Json trace_arguments(const NodeProfile& node, size_t index, const std::string& device) {
  const auto whole = [](double bytes) { return std::to_string(std::llround(bytes)); };
  const NodeProfile result{.inputs = {{node.output_dtype, node.output_shape.value_or(Shape())}}};
  const auto operand_json = [](const NodeInput& input) { return type_shape(input.dtype, input.shape); };
  return {{"op_name", node.op},
          {"provider", device.starts_with("cuda") ? "CUDAExecutionProvider" : "CPUExecutionProvider"},
          {"node_index", std::to_string(index)},
          {"activation_size", whole(node.input_bytes(false))},
          {"parameter_size", whole(node.input_bytes(true))},
          {"output_size", whole(result.input_bytes(false))},
          {"input_type_shape", array_of(node.inputs, operand_json)},
          {"output_type_shape", array_of(result.inputs, operand_json)},
          {"thread_scheduling_stats", ""},
          {"kernel", node.kernel},
          {"fused", fused_json(node)}};
}

}  // namespace

std::string unescape_json(std::string_view text) {
  const Json json = Json::parse('"' + std::string(text) + '"', nullptr, false);
  return json.is_string() ? json.get<std::string>() : std::string(text);
}

std::string to_json(const ProfileReport& report) {
  const std::optional<Roofline>& roofline = report.roofline;
  const auto operator_json = [&](const OperatorProfile& row) {
    return with_usage({{"op", row.op}}, row.usage, roofline);
  };
  Json json = header("profile", report.setup);
  json["engine"] = {{"name", report.engine}, {"version", report.engine_version}};
  json["runs"] = report.runs;
  json["run_seconds"] = report.run_seconds;
  json["kernel_seconds"] = report.kernel_seconds;
  json["overhead"] = or_null(report.overhead);
  json["roofline"] = roofline ? roofline_json(*roofline) : Json();
  json["findings"] = array_of(report.findings, finding_json);
  json["notes"] = report.notes;
  json["operators"] = array_of(report.operators, operator_json);
  json["nodes"] = nodes_json(report.nodes, roofline);
  json["device_kernels"] = nodes_json(report.device_kernels, {});
  json["memory"] = report.memory.steps.empty() ? Json() : memory_json(report.memory);
  json["device_memory"] = or_null(report.device_memory, device_memory_json);
  json["difference"] = report.difference ? difference_json(*report.difference) : Json();
  return dump(json);
}

ProfileReport read_saved_profile(std::string_view text) {
  try {
    return read_report(parse_json(text));
  } catch (const Json::exception& error) {
    fail("{}", error.what());
  }
}

std::string to_chrome_trace(const ProfileReport& report) {
  if (report.timeline.empty()) fail("a trace can be written only for a model that runs on Strop's engine");
  // Both ends are rounded, rather than the length, so that spans still nest and short ones add up without bias.
  const int64_t origin_ns = report.timeline.front().start_ns - std::llround(report.load_seconds * 1e9);
  const auto microseconds = [&](int64_t ns) { return (ns - origin_ns) / 1000; };
  std::string text;
  const auto add = [&](std::string_view category, const std::string& name, int64_t start_ns, int64_t end_ns,
                       const Json& arguments) {
    text += text.empty() ? '[' : ',';
    text += dump({{"cat", category},
                  {"name", name},
                  {"ph", "X"},
                  {"pid", 1},
                  {"tid", 1},
                  {"ts", microseconds(start_ns)},
                  {"dur", microseconds(end_ns) - microseconds(start_ns)},
                  {"args", arguments}},
                 -1);
  };

  std::vector<Json> arguments;
  for (const NodeProfile& node : report.nodes) {
    arguments.push_back(trace_arguments(node, arguments.size(), report.setup.device));
  }
  add("Session", "session_initialization", origin_ns, report.timeline.front().start_ns, report_header("trace"));
  for (const TimelineRun& run : report.timeline) {
    for (const auto& [node, start_ns, end_ns] : run.spans) {
      add("Node", report.nodes[node].name + "_kernel_time", start_ns, end_ns, arguments[node]);
    }
    for (const char* name : {"SequentialExecutor::Execute", "model_run"}) {
      add("Session", name, run.start_ns, run.end_ns, Json::object());
    }
  }
  return text + "]\n";
}

}  // namespace strop
