#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "measure/evidence.h"

namespace strop {

/// From best to worst.
enum class GateVerdict { kPass, kInconclusive, kFail };

std::string_view name_of(GateVerdict verdict);

struct GateCheck {
  std::string name;
  bool in_bytes = false;
  double baseline = 0;
  double candidate = 0;
  /// Of the candidate's figure over the baseline's.
  Bounds interval;
  GateVerdict verdict = GateVerdict::kInconclusive;

  double ratio() const { return candidate / baseline; }
};

struct Growth {
  std::string name;
  double baseline_seconds = 0;
  double candidate_seconds = 0;
};

struct GateReport {
  std::string baseline;
  bool interleaved = false;
  /// As a fraction.
  double max_regression = 0;
  size_t rounds = 0;
  /// How much longer the calibration workloads take than when the baseline was saved, as ratios.
  std::optional<Bounds> drift;
  /// Latency first.
  std::vector<GateCheck> checks;
  /// Those that grew most. Empty if latency passed.
  std::vector<Growth> operators;
  std::vector<Growth> nodes;

  GateVerdict verdict() const;
};

/// Passes if the whole interval is within the limit, and fails if it is all beyond.
GateVerdict judge(Bounds ratio, double max_regression);

/// Calls `add_rounds` until there is a verdict, or there are 30 rounds.
GateCheck check_latency(const std::function<void(PairedRounds&)>& add_rounds, PairedRounds& rounds,
                        double max_regression);

/// A model may follow the machine's drift fully or not at all, so the interval covers both.
GateCheck check_latency(const CalibratedRounds& baseline, const CalibratedRounds& candidate, double max_regression);
Bounds drift_between(const CalibratedRounds& baseline, const CalibratedRounds& candidate);

/// `counted` says that the static and dynamic bytes are exact.
std::vector<GateCheck> check_footprint(const Footprint& baseline, const Footprint& candidate, bool counted,
                                       double max_regression);

/// What accounts for the change in `latency`. The two profiles were taken at different moments, so each is scaled to
/// the latency that the gate found.
std::vector<Growth> find_growth(const std::vector<NamedTime>& baseline, const std::vector<NamedTime>& candidate,
                                const GateCheck& latency);

std::string to_text(const GateReport& gate);

}  // namespace strop
