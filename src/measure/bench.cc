#include "measure/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "io/files.h"
#include "runtime/quiet_repeats.h"

namespace strop {
namespace {

// Their spread is the noise of the peak memory, which a gate needs.
constexpr int kFreshProcessesForGate = 3;
constexpr double kLowestRate = 0.001;
constexpr double kBriefSeconds = 0.25;

void check_options(const BenchOptions& options) {
  options.schedule.check();
  if (options.streams < 1) fail("the number of streams must be 1 or more");
  if (!(options.p99_bound_seconds.value_or(1) > 0)) fail("the P99 bound must be more than 0 seconds");
  if (!std::ranges::all_of(options.rates, [](double rate) { return rate >= kLowestRate && std::isfinite(rate); })) {
    fail("a rate must be at least {} requests a second", kLowestRate);
  }
  if (options.baseline && options.baseline->saved.empty() && !options.baseline->endpoint != !options.endpoint) {
    fail("a server can be gated against another URL or a saved result, and a model against a model or a saved result");
  }
  if (!(options.max_regression_percent >= 0)) fail("the regression allowed cannot be negative");
  if (options.baseline && options.baseline->saved.empty() && !options.engine.file.empty()) {
    fail("an engine that has its own file of the model can be gated only against a saved result");
  }
}

/// Names are left out, since a new export may change them.
std::string describe_inputs(const Setup& setup) {
  std::vector<std::string> inputs;
  for (const InputUsed& input : setup.inputs) {
    inputs.push_back(fmt::format("{}{}", name_of(input.dtype), to_string(input.shape)));
  }
  return inputs.empty() ? "none" : fmt::format("{}", fmt::join(inputs, ", "));
}

/// The versions of Strop and of the engine may differ: they are among what a gate watches.
void require_comparable(const BenchReport& baseline, const BenchReport& candidate, std::string_view name) {
  std::string differences;
  const auto compare = [&](std::string_view what, const auto& before, const auto& after) {
    if (before != after) differences += fmt::format("\n  {}: {} in the baseline, {} now", what, before, after);
  };
  const auto gpu = [](const BenchReport& report) {
    return report.gpu && report.setup.device != "cpu" ? report.gpu->name : "none";
  };
  const auto transport = [](const BenchReport& report) {
    return report.endpoint ? fmt::format("{} ({})", report.endpoint->protocol, report.endpoint->tensors) : "none";
  };
  compare("transport", transport(baseline), transport(candidate));
  compare("inputs", describe_inputs(baseline.setup), describe_inputs(candidate.setup));
  // Two servers may be different products.
  if (!baseline.endpoint || !candidate.endpoint) compare("engine", baseline.engine, candidate.engine);
  compare("device", baseline.setup.device, candidate.setup.device);
  compare("precision", baseline.setup.precision, candidate.setup.precision);
  compare("threads", baseline.setup.threads, candidate.setup.threads);
  compare("simplify", baseline.simplify, candidate.simplify);
  compare("processor", baseline.machine.cpu, candidate.machine.cpu);
  compare("instruction set", baseline.setup.instruction_set, candidate.setup.instruction_set);
  compare("available cores", baseline.machine.available_cores, candidate.machine.available_cores);
  compare("GPU", gpu(baseline), gpu(candidate));
  if (!differences.empty()) fail("the baseline '{}' is not comparable:{}", name, differences);
}

void describe_endpoint(const EndpointInfo& endpoint, BenchReport& report) {
  report.endpoint = endpoint;
  report.engine = endpoint.server;
  report.gpu.reset();
  report.setup.device = report.setup.precision = "";
  report.setup.threads = 0;
}

void measure_one_stream(const Subject& subject, const Schedule& schedule, GpuMonitor& gpu, BenchReport& report) {
  const std::shared_ptr<Engine> engine = subject.endpoint ? nullptr : subject.open();
  const Stream stream = engine ? stream_of(engine) : subject.streams(1).front();
  report.engine_version = engine ? engine->info().version : subject.endpoint->info().version;
  report.warmup = warm_up(stream, report.schedule.warmup_seconds);
  const Activity before = activity_now();
  report.single = measure_throughput({&stream, 1}, schedule, [&] { gpu.sample(); });
  report.warnings = machine_warnings(report.machine, before, activity_now(), report.single.cpu_seconds);
  // A server on this machine is one of the other programs.
  if (!engine) std::erase_if(report.warnings, [](const Warning& warning) { return warning.kind == "other_load"; });
  if (engine) report.gpu = gpu.record();

  if (report.gpu && report.gpu->throttled && report.setup.device != "cpu") {
    report.warnings.push_back({"gpu_throttling", "heat or a power limit held the GPU's clocks down"});
  }
  if (report.schedule.warmup_seconds > 0 && !report.warmup.settled) {
    report.warnings.push_back({"unsettled", "times were still falling when the warm-up ended; give it longer"});
  }
  if (engine) {
    for (const std::string& note : engine->info().notes) report.warnings.push_back({"engine", note});
  }
  for (const Warning& warning : report.warnings) log(LogLevel::kWarning, "{}", warning.message);
}

void measure_under_load(const Subject& subject, const BenchOptions& options, BenchReport& report) {
  if (options.streams == 1 && !options.p99_bound_seconds && options.rates.empty()) return;
  const std::vector<Stream> streams = subject.streams(options.streams);
  warm_up(streams, options.schedule.warmup_seconds);
  Arrivals arrivals{.seed = report.setup.seed, .remote = subject.endpoint != nullptr};
  if (options.p99_bound_seconds) arrivals.p99_bound_seconds = *options.p99_bound_seconds;
  if (!options.rates.empty()) {
    report.server = try_rates(streams, options.rates, options.schedule, arrivals);
    return;
  }
  if (options.streams > 1) report.streams = {options.streams, measure_throughput(streams, options.schedule)};
  if (!options.p99_bound_seconds) return;

  const double bound = *options.p99_bound_seconds;
  const double capacity = (report.streams ? report.streams->throughput : report.single).runs_per_second;
  report.server = report.single.latency.min > bound
                      ? RateSearch{.p99_bound_seconds = bound, .streams = streams.size()}
                      : find_highest_rate(streams, capacity, options.schedule.seconds, arrivals);
}

/// Adds the checks of memory after that of latency.
void add_footprint_checks(GateReport& gate, const Footprint& baseline, const Subject& subject,
                          const BenchReport& report) {
  if (subject.endpoint) return;
  std::ranges::copy(check_footprint(baseline, report.footprint, subject.choice.is_in_process(), gate.max_regression),
                    std::back_inserter(gate.checks));
}

void name_culprits(GateReport& gate, const Breakdown& baseline, const Breakdown& candidate) {
  gate.operators = find_growth(baseline.operators, candidate.operators, gate.checks.front());
  gate.nodes = find_growth(baseline.nodes, candidate.nodes, gate.checks.front());
}

void gate_against_model(const Subject& baseline, const Subject& subject, double run_seconds, BenchReport& report) {
  GateReport& gate = *report.gate;
  PairedRounds rounds;
  const auto add_rounds = [&](PairedRounds& so_far) {
    add_paired_rounds(baseline, subject, run_seconds, report.schedule, so_far);
  };
  gate.checks = {check_latency(add_rounds, rounds, gate.max_regression)};
  gate.rounds = rounds.ratios.size();
  add_footprint_checks(gate, measure_footprint(baseline, kFreshProcessesForGate), subject, report);
  if (gate.checks.front().verdict != GateVerdict::kPass) {
    name_culprits(gate, measure_breakdown(baseline, run_seconds), measure_breakdown(subject, run_seconds));
  }
}

void gate_against_saved(const BenchReport& saved, const Subject& subject, BenchReport& report) {
  GateReport& gate = *report.gate;
  gate.checks = {check_latency(*saved.calibration, *report.calibration, gate.max_regression)};
  gate.rounds = report.calibration->model.size();
  gate.drift = drift_between(*saved.calibration, *report.calibration);
  add_footprint_checks(gate, saved.footprint, subject, report);
  if (gate.checks.front().verdict != GateVerdict::kPass) name_culprits(gate, saved.breakdown, report.breakdown);
}

}  // namespace

GateBaseline baseline_file(const std::string& path) {
  const SharedBytes file = map_file(path);
  const size_t first = file.view.find_first_not_of(" \t\r\n");
  const bool is_json = first != std::string_view::npos && file.view[first] == '{';
  return {model_file(path), is_json ? std::string(file.view) : ""};
}

Losses BenchReport::losses() const {
  Losses all = single.losses;
  if (streams) all.add(streams->throughput.losses);
  for (const SweepResult& sweep : sweeps) {
    for (const Point& point : sweep.points) all.add(point.throughput.losses);
  }
  if (server) {
    for (const RateTrial& trial : server->trials) all.add(trial.losses);
  }
  return all;
}

BenchReport bench(const Workload& workload, const BenchOptions& options) {
  check_options(options);
  const QuietRepeats quiet;
  const Subject subject{options.engine, workload, make_feed(workload), options.endpoint};
  for (const Sweep& sweep : options.sweeps) check_sweep(subject, sweep);
  GpuMonitor gpu(workload.engine.device);
  BenchReport report{.setup = subject.feed.setup,
                     .engine = options.engine.label(),
                     .schedule = options.schedule,
                     .simplify = workload.engine.simplify,
                     .machine = this_machine(),
                     .gpu = gpu.record()};
  if (options.endpoint) describe_endpoint(options.endpoint->info(), report);

  std::optional<BenchReport> saved;
  std::optional<Subject> rival;
  if (const auto& baseline = options.baseline) {
    BenchReport circumstances = report;
    if (baseline->saved.empty()) {
      rival = subject;
      rival->workload.model = baseline->model;
      rival->endpoint = baseline->endpoint;
      rival->feed = make_feed(rival->workload);
      circumstances.setup = rival->feed.setup;
      if (rival->endpoint) describe_endpoint(rival->endpoint->info(), circumstances);
    } else {
      saved = read_saved_bench(baseline->saved, baseline->model.name);
    }
    require_comparable(saved.value_or(circumstances), report, baseline->model.name);
    report.gate = {.baseline = baseline->model.name,
                   .interleaved = rival.has_value(),
                   .max_regression = options.max_regression_percent / 100};
  }

  report.footprint = measure_footprint(subject, options.calibrate || report.gate ? kFreshProcessesForGate : 1);
  // With fixed rates, the time that the user asks for is theirs.
  const Schedule brief{.seconds = std::min(options.schedule.seconds, kBriefSeconds)};
  measure_one_stream(subject, options.rates.empty() ? options.schedule : brief, gpu, report);
  measure_under_load(subject, options, report);
  for (const Sweep& sweep : options.sweeps) {
    report.sweeps.push_back(run_sweep(subject, options.streams, sweep, options.schedule));
  }

  const Latency& latency = report.single.latency;
  const double run_seconds = latency.percentiles.front().seconds.value_or(latency.mean);
  if (options.calibrate || saved) {
    report.calibration = measure_calibrated(subject, run_seconds, options.schedule);
    report.breakdown = measure_breakdown(subject, run_seconds);
  }
  if (saved) gate_against_saved(*saved, subject, report);
  if (rival) gate_against_model(*rival, subject, run_seconds, report);
  if (const Losses losses = report.losses(); losses.count() > 0) {
    report.warnings.push_back({"lost_requests", "some requests got no result: " + describe(losses)});
    log(LogLevel::kWarning, "{}", report.warnings.back().message);
  }
  return report;
}

}  // namespace strop
