#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "measure/engine.h"
#include "measure/latency.h"
#include "verify/difference.h"

namespace strop {

enum class Aim { kLatency, kThroughput, kMemory, kPortability };
inline constexpr std::array<std::string_view, 4> kAimNames = {"latency", "throughput", "memory", "portability"};

Aim parse_aim(std::string_view name);

struct CompareOptions {
  /// If empty, those that are installed.
  std::vector<EngineChoice> engines;
  Aim aim = Aim::kLatency;
  /// If absent, it follows from the precision.
  std::optional<double> max_error;
  double timeout_seconds = EngineChoice().timeout_seconds;
};

struct EngineResult {
  EngineChoice choice;
  /// If not empty, nothing below is set.
  std::string failure;
  EngineInfo info;
  EngineMemory memory;
  Latency latency;
  /// The median of each turn.
  std::vector<double> turn_seconds;
  double runs_per_second = 0;
  /// How many processes reached `runs_per_second` together.
  int streams = 1;
  /// Of the worst output.
  Difference difference;
  bool accurate = false;

  size_t added_bytes() const { return memory.peak - std::min(memory.peak, memory.base); }
};

struct Recommendation {
  /// Empty if no engine gave the right answers.
  std::string engine;
  std::string reason;
  /// Those that the measurements cannot tell from it.
  std::vector<std::string> tied_with;
};

struct CompareReport {
  Setup setup;
  Aim aim = Aim::kLatency;
  double max_error = 0;
  std::string reference;
  std::vector<EngineResult> engines;
};

/// Fails only on a model or inputs that cannot be read. An engine's failure is in its result.
CompareReport compare(const Workload& workload, const Schedule& schedule, const CompareOptions& options);
Recommendation recommend(const std::vector<EngineResult>& engines, Aim aim);

std::string to_text(const CompareReport& report);
std::string to_json(const CompareReport& report);

}  // namespace strop
