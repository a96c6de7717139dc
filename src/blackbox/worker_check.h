#pragma once

#include "measure/workload.h"

namespace strop {

struct WorkerCheck {
  enum class Outcome { kPassed, kFailed, kSkipped };
  struct Step {
    /// Such as `greeting`. docs/workers.md lists them.
    std::string name;
    Outcome outcome = Outcome::kPassed;
    std::string detail;
  };

  std::string engine;
  std::vector<Step> steps;

  bool passed() const;
};

struct WorkerCheckOptions {
  /// Without one, a small convolution is used.
  ModelSource model;
  SessionOptions engine;
  /// The error allowed, relative to an output's scale.
  double tolerance = 1e-2;
};

/// Tries each part of the protocol on a worker, and compares its outputs with Strop's.
WorkerCheck check_worker(const EngineChoice& choice, const WorkerCheckOptions& options);

std::string to_text(const WorkerCheck& check);
std::string to_json(const WorkerCheck& check);

}  // namespace strop
