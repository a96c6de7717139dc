#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/arrivals.h"
#include "measure/gate.h"
#include "measure/gpu_monitor.h"
#include "measure/machine.h"
#include "measure/sweep.h"

namespace strop {

/// What a gate compares with.
struct GateBaseline {
  ModelSource model;
  /// If not empty, the JSON of an earlier report, and `model` only gives it a name.
  std::string saved;
  /// If set, it runs the baseline, and `model` is its own.
  std::shared_ptr<const Endpoint> endpoint;
};

/// Tells a saved report from a model by the file's content.
GateBaseline baseline_file(const std::string& path);

struct BenchOptions {
  Schedule schedule;
  EngineChoice engine;
  /// If set, this server is measured in place of an engine, and the workload's model must be its own.
  std::shared_ptr<const Endpoint> endpoint;
  int streams = 1;
  std::vector<Sweep> sweeps;
  /// If set, the highest Poisson arrival rate that keeps P99 within it is searched for.
  std::optional<double> p99_bound_seconds;
  /// Poisson arrival rates to try, in place of that search.
  std::vector<double> rates;
  /// Also measures what a later gate needs of a saved result.
  bool calibrate = false;
  std::optional<GateBaseline> baseline;
  double max_regression_percent = 5;
};

struct BenchReport {
  Setup setup;
  std::string engine;
  std::string engine_version;
  /// If set, the engine is a server. Its device, precision, threads and footprint are then unknown.
  std::optional<EndpointInfo> endpoint;
  Schedule schedule;
  bool simplify = true;
  Machine machine;
  std::optional<GpuRecord> gpu;
  std::vector<Warning> warnings;

  WarmUp warmup;
  /// Of one caller that runs back to back.
  Throughput single;
  std::optional<Point> streams;
  std::vector<SweepResult> sweeps;
  std::optional<RateSearch> server;
  Footprint footprint;

  std::optional<CalibratedRounds> calibration;
  Breakdown breakdown;
  std::optional<GateReport> gate;

  /// Of every measurement.
  Losses losses() const;
};

/// Fails if there is a baseline that is not comparable. Warnings are logged as well as returned.
BenchReport bench(const Workload& workload, const BenchOptions& options);

std::string to_text(const BenchReport& report);
std::string to_json(const BenchReport& report);
/// One row for one stream, and one for each other point.
std::string to_csv(const BenchReport& report);
/// The gate's verdict for a comment on a pull request. Empty without a gate.
std::string to_markdown(const BenchReport& report);
/// One test case for each of the gate's checks, and an inconclusive one is skipped. Empty without a gate.
std::string to_junit(const BenchReport& report);
/// Reads back the parts that a gate needs. `name` is for errors.
BenchReport read_saved_bench(std::string_view json, std::string_view name);

}  // namespace strop
