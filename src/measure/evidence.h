#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "measure/endpoint.h"

namespace strop {

// The measurements that a gate judges by. They are made in rounds, each with the model loaded anew, because where its
// buffers happen to lie moves a model's time by more than a long run's noise.

/// A model, its inputs, and the engine or the server to run it on.
struct Subject {
  EngineChoice choice;
  Workload workload;
  Feed feed;
  /// If set, it runs the model, and `choice` means nothing.
  std::shared_ptr<const Endpoint> endpoint;

  std::unique_ptr<Engine> open() const { return open_engine(choice, workload, feed); }
  std::vector<Stream> streams(int count) const;
};

/// What loading a model and running it once take.
struct Footprint {
  /// Medians over fresh processes.
  double load_seconds = 0;
  double first_result_seconds = 0;
  size_t peak_resident_bytes = 0;
  Bounds peak_resident_range;
  /// What a loaded model holds whatever its inputs, and what a run needs on top.
  size_t static_bytes = 0;
  size_t dynamic_bytes = 0;
  /// After one run, where Strop's own session is on a GPU.
  std::optional<DeviceMemoryUse> device_memory;
};

Footprint measure_footprint(const Subject& subject, int processes);

/// One round: the streams take short turns, in an order that alternates, for `seconds` and at least `turns` times.
/// Returns the typical time of each turn of each stream. `run_seconds` is about what a run takes.
std::vector<std::vector<double>> interleave(std::span<const Stream> streams, double run_seconds, size_t turns,
                                            double seconds);

/// One entry for each round.
struct PairedRounds {
  std::vector<double> baseline_seconds;
  /// The candidate's time over the baseline's.
  std::vector<double> ratios;
};

/// Adds two rounds, one for each order of loading. Six take as long as `schedule` asks.
void add_paired_rounds(const Subject& baseline, const Subject& candidate, double run_seconds, const Schedule& schedule,
                       PairedRounds& rounds);

/// The times of the model and of the calibration workloads beside it, with one entry for each round.
struct CalibratedRounds {
  std::vector<double> model;
  std::vector<double> compute;
  std::vector<double> memory;
};

CalibratedRounds measure_calibrated(const Subject& subject, double run_seconds, const Schedule& schedule);

struct NamedTime {
  std::string name;
  double seconds = 0;
};

/// Where a run's time goes. Empty for an engine that has no profiler.
struct Breakdown {
  std::vector<NamedTime> operators;
  std::vector<NamedTime> nodes;
};

Breakdown measure_breakdown(const Subject& subject, double run_seconds);

}  // namespace strop
