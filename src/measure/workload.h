#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engines/engine.h"
#include "verify/input_files.h"

namespace strop {

double seconds_since(int64_t start_ns);

/// What to run, and how.
struct Workload {
  ModelSource model;
  SessionOptions engine;
  InputRequest inputs;
  InputFiles files;
};

struct InputUsed {
  std::string name;
  DType dtype = DType::kUndefined;
  Shape shape;
  bool generated = false;
};

/// The circumstances of a result, which every report states.
struct Setup {
  std::string model;
  std::string device;
  std::string precision;
  int threads = 0;
  std::string instruction_set;
  std::vector<InputUsed> inputs;
  std::vector<AssumedSize> assumed;
  uint64_t seed = 0;
  /// How each image became an input.
  std::vector<std::string> images;
};

std::string to_text(const Setup& setup);

struct LoadedWorkload {
  Session session;
  std::vector<Tensor> inputs;
  Setup setup;
  /// Reading the model and making the session. Making the inputs does not count.
  double load_seconds = 0;

  /// Runs once and returns the seconds that it took, freeing the outputs included.
  double time_run(Trace* trace = nullptr) const;
};

LoadedWorkload load(const Workload& workload);

/// How long a measurement goes on.
struct Schedule {
  /// Runs are made and ignored for this long first.
  double warmup_seconds = 0.5;
  double seconds = 2;
  /// If not 0, the exact number of runs, in place of `seconds`.
  int runs = 0;

  /// Fails on a negative value.
  void check() const;
};

/// Warms up, then calls `measure`, which returns the seconds of one run, as often as `schedule` asks. Returns the
/// number of warm-up runs.
size_t follow(const Schedule& schedule, const LoadedWorkload& loaded, const std::function<double()>& measure);

}  // namespace strop
