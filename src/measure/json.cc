// The reports as JSON. docs/cli.md lists the fields.

#include "measure/json.h"

#include "base/limits.h"
#include "measure/bench.h"
#include "measure/inspect.h"
#include "measure/machine_json.h"
#include "measure/run.h"

namespace strop {
namespace {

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

}  // namespace

Json device_memory_json(const DeviceMemoryUse& use) {
  return {{"weight_bytes", use.weights}, {"arena_bytes", use.arenas}, {"peak_bytes", use.peak}};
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
               {"problem", report.problem.empty() ? Json() : Json(report.problem)},
               {"target", report.placement ? to_json_value(*report.placement) : Json()}});
  return dump(json);
}

namespace {

Json interval_json(Bounds interval) { return Json::array({interval.low, interval.high}); }

Json throughput_json(const Throughput& throughput) {
  const Latency& latency = throughput.latency;
  Json seconds{{"mean", latency.mean}, {"min", latency.min}, {"max", latency.max}};
  Json intervals{{"mean", or_null(latency.mean_interval, interval_json)}};
  for (const Percentile& percentile : latency.percentiles) {
    const std::string key = "p" + std::to_string(percentile.percent);
    seconds[key] = or_null(percentile.seconds);
    intervals[key] = or_null(percentile.interval, interval_json);
  }
  return {{"runs", latency.runs},
          {"latency_seconds", seconds},
          {"latency_intervals", intervals},
          {"runs_per_second", throughput.runs_per_second},
          {"cpu_cores", throughput.cpu_cores},
          {"refused", throughput.losses.refused},
          {"failed", throughput.losses.failed}};
}

Json point_json(const Point& point) {
  Json json{{"value", point.value}, {"items_per_second", or_null(point.items_per_second)}};
  json.update(throughput_json(point.throughput));
  return json;
}

Json sweep_json(const SweepResult& sweep) {
  return {{"parameter", sweep.parameter}, {"points", array_of(sweep.points, point_json)}};
}

Json server_json(const RateSearch& search) {
  const auto trial_json = [](const RateTrial& trial) {
    return Json{{"rate", trial.rate},
                {"requests", trial.requests},
                {"p50_seconds", or_null(trial.p50_seconds)},
                {"p99_seconds", or_null(trial.p99_seconds)},
                {"refused", trial.losses.refused},
                {"failed", trial.losses.failed},
                {"held", trial.held}};
  };
  return {{"p99_bound_seconds", search.p99_bound_seconds},
          {"streams", search.streams},
          {"rate", or_null(search.rate)},
          {"trials", array_of(search.trials, trial_json)}};
}

Json endpoint_json(const EndpointInfo& endpoint) {
  return {{"url", endpoint.url}, {"protocol", endpoint.protocol}, {"tensors", endpoint.tensors}};
}

Json gpu_json(const GpuRecord& gpu) {
  return {{"name", gpu.name},
          {"driver", gpu.driver},
          {"memory_bytes", or_null(gpu.memory_bytes)},
          {"peak_bytes", or_null(gpu.peak_bytes)},
          {"sm_mhz", or_null(gpu.sm_mhz)},
          {"max_sm_mhz", or_null(gpu.max_sm_mhz)},
          {"memory_mhz", or_null(gpu.memory_mhz)},
          {"celsius", or_null(gpu.celsius)},
          {"throttled", gpu.throttled}};
}

Json gate_json(const GateReport& gate) {
  const auto check_json = [](const GateCheck& check) {
    return Json{{"name", check.name},
                {"unit", check.in_bytes ? "bytes" : "seconds"},
                {"baseline", check.baseline},
                {"candidate", check.candidate},
                {"ratio", check.ratio()},
                {"interval", interval_json(check.interval)},
                {"verdict", name_of(check.verdict)}};
  };
  const auto growth_json = [](const Growth& growth) {
    return Json{{"name", growth.name},
                {"baseline_seconds", growth.baseline_seconds},
                {"candidate_seconds", growth.candidate_seconds}};
  };
  return {{"baseline", gate.baseline},
          {"method", gate.interleaved ? "interleaved" : "saved"},
          {"max_regression", gate.max_regression},
          {"verdict", name_of(gate.verdict())},
          {"rounds", gate.rounds},
          {"drift", or_null(gate.drift, interval_json)},
          {"checks", array_of(gate.checks, check_json)},
          {"operators", array_of(gate.operators, growth_json)},
          {"nodes", array_of(gate.nodes, growth_json)}};
}

BenchReport saved_bench(const Json& json) {
  if (json.at("format") != "strop.bench") fail("it is not a report of strop bench");
  if (json.at("version") != kReportVersion) fail("this Strop reads only version {} of the report", kReportVersion);
  if (json.at("calibration").is_null()) fail("it was saved without calibration");

  BenchReport report;
  json.at("engine").at("name").get_to(report.engine);
  json.at("settings").at("simplify").get_to(report.simplify);
  json.at("instruction_set").get_to(report.setup.instruction_set);
  json.at("machine").at("cpu").get_to(report.machine.cpu);
  json.at("machine").at("available_cores").get_to(report.machine.available_cores);
  if (const Json& gpu = json.at("gpu"); !gpu.is_null()) gpu.at("name").get_to(report.gpu.emplace().name);
  for (const Json& input : json.at("inputs")) {
    InputUsed& used = report.setup.inputs.emplace_back();
    used.dtype = dtype_named(input.at("dtype").get<std::string>());
    for (const Json& size : input.at("shape")) used.shape.push_back(size.get<int64_t>());
  }

  if (const Json endpoint = json.value("endpoint", Json()); !endpoint.is_null()) {
    endpoint.at("protocol").get_to(report.endpoint.emplace().protocol);
    endpoint.at("tensors").get_to(report.endpoint->tensors);
  } else {
    json.at("device").get_to(report.setup.device);
    json.at("precision").get_to(report.setup.precision);
    json.at("threads").get_to(report.setup.threads);
    Footprint& footprint = report.footprint;
    json.at("static_bytes").get_to(footprint.static_bytes);
    json.at("dynamic_bytes").get_to(footprint.dynamic_bytes);
    json.at("peak_resident_bytes").get_to(footprint.peak_resident_bytes);
    json.at("peak_resident_range").at(0).get_to(footprint.peak_resident_range.low);
    json.at("peak_resident_range").at(1).get_to(footprint.peak_resident_range.high);
  }

  CalibratedRounds& rounds = report.calibration.emplace();
  for (const auto& [key, times] : {std::pair("model", &rounds.model), std::pair("compute", &rounds.compute),
                                   std::pair("memory", &rounds.memory)}) {
    json.at("calibration").at(key).get_to(*times);
    if (times->size() < 2 || times->size() != rounds.model.size() || std::ranges::min(*times) <= 0) {
      fail("its calibration is damaged");
    }
  }
  for (const auto& [key, times] :
       {std::pair("operators", &report.breakdown.operators), std::pair("nodes", &report.breakdown.nodes)}) {
    for (const Json& time : json.at(key)) {
      times->push_back({time.at("name").get<std::string>(), time.at("seconds").get<double>()});
    }
  }
  return report;
}

}  // namespace

std::string to_json(const BenchReport& report) {
  const auto warning_json = [](const Warning& warning) {
    return Json{{"kind", warning.kind}, {"message", warning.message}};
  };
  const auto time_json = [](const NamedTime& time) { return Json{{"name", time.name}, {"seconds", time.seconds}}; };
  const auto calibration_json = [](const CalibratedRounds& rounds) {
    return Json{{"model", rounds.model}, {"compute", rounds.compute}, {"memory", rounds.memory}};
  };
  const Histogram& histogram = report.single.latency.histogram;
  const Footprint& footprint = report.footprint;
  Json json = header("bench", report.setup);
  json.update({{"engine", {{"name", report.engine}, {"version", report.engine_version}}},
               {"endpoint", or_null(report.endpoint, endpoint_json)},
               {"settings",
                {{"warmup_seconds", report.schedule.warmup_seconds},
                 {"seconds", report.schedule.seconds},
                 {"runs", report.schedule.runs > 0 ? Json(report.schedule.runs) : Json()},
                 {"simplify", report.simplify}}},
               {"machine", machine_json(report.machine)},
               {"gpu", or_null(report.gpu, gpu_json)},
               {"warnings", array_of(report.warnings, warning_json)},
               {"warmup_runs", report.warmup.runs},
               {"warmup_settled", report.warmup.settled}});
  json.update(throughput_json(report.single));
  json.update({{"histogram", {{"edges", histogram.edges}, {"counts", histogram.counts}}},
               {"streams", or_null(report.streams, point_json)},
               {"sweeps", array_of(report.sweeps, sweep_json)},
               {"server", or_null(report.server, server_json)},
               {"load_seconds", footprint.load_seconds},
               {"first_result_seconds", footprint.first_result_seconds},
               {"static_bytes", footprint.static_bytes},
               {"dynamic_bytes", footprint.dynamic_bytes},
               {"peak_resident_bytes", footprint.peak_resident_bytes},
               {"peak_resident_range", interval_json(footprint.peak_resident_range)},
               {"device_memory", or_null(footprint.device_memory, device_memory_json)},
               {"calibration", or_null(report.calibration, calibration_json)},
               {"operators", array_of(report.breakdown.operators, time_json)},
               {"nodes", array_of(report.breakdown.nodes, time_json)},
               {"gate", or_null(report.gate, gate_json)}});
  if (report.endpoint) {
    for (const char* unknown : {"device", "precision", "threads", "load_seconds", "first_result_seconds",
                                "static_bytes", "dynamic_bytes", "peak_resident_bytes", "peak_resident_range"}) {
      json[unknown] = nullptr;
    }
  }
  return dump(json);
}

BenchReport read_saved_bench(std::string_view json, std::string_view name) {
  try {
    return saved_bench(parse_json(json));
  } catch (const std::exception& error) {
    fail("cannot use '{}' as a baseline: {}", name, error.what());
  }
}

}  // namespace strop
