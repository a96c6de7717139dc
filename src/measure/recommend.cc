// Choosing among measured engines. Strop gets no favour.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "measure/compare.h"

namespace strop {
namespace {

/// By the systems and processors that each is released for.
constexpr std::string_view kByPortability[] = {"onnxruntime", "litert", "pytorch", "openvino", "strop"};
/// Two processes of one engine differ by about this much, from where their memory happens to lie.
constexpr double kSmallestDifference = 0.02;

double typical_seconds(const EngineResult& engine) {
  return engine.latency.percentiles.front().seconds.value_or(engine.latency.mean);
}

/// Lower is better.
double cost_of(const EngineResult& engine, Aim aim) {
  if (aim == Aim::kLatency) return typical_seconds(engine);
  if (aim == Aim::kThroughput) return 1 / engine.runs_per_second;
  if (aim == Aim::kMemory) return static_cast<double>(engine.added_bytes());
  return static_cast<double>(std::ranges::find(kByPortability, engine.choice.name) - kByPortability);
}

/// A sign test over the rounds that both ran in, at about 95% confidence.
bool differ_in_speed(const EngineResult& a, const EngineResult& b) {
  const size_t rounds = std::min(a.turn_seconds.size(), b.turn_seconds.size());
  double lead = 0;
  for (size_t i = 0; i < rounds; ++i) lead += a.turn_seconds[i] < b.turn_seconds[i] ? 1 : -1;
  return std::abs(lead) > 2 * std::sqrt(static_cast<double>(rounds));
}

bool is_tie(const EngineResult& best, const EngineResult& other, Aim aim) {
  if (aim == Aim::kPortability) return false;
  if (cost_of(other, aim) <= cost_of(best, aim) * (1 + kSmallestDifference)) return true;
  const bool took_turns = aim == Aim::kLatency || (aim == Aim::kThroughput && best.streams == 1 && other.streams == 1);
  return took_turns && !differ_in_speed(best, other);
}

std::string figure_of(const EngineResult& engine, Aim aim) {
  if (aim == Aim::kLatency) return format_seconds(typical_seconds(engine));
  if (aim == Aim::kMemory) return format_bytes(static_cast<double>(engine.added_bytes()));
  return format_count(engine.runs_per_second) + " runs/s";
}

}  // namespace

Recommendation recommend(const std::vector<EngineResult>& engines, Aim aim) {
  std::vector<const EngineResult*> ranked;
  for (const EngineResult& engine : engines) {
    if (engine.accurate) ranked.push_back(&engine);
  }
  if (ranked.empty()) return {.reason = "no engine ran the model within the error allowed"};
  std::ranges::stable_sort(ranked, {}, [&](const EngineResult* engine) { return cost_of(*engine, aim); });

  const EngineResult& best = *ranked[0];
  Recommendation recommendation{.engine = best.choice.label()};
  if (ranked.size() == 1) {
    recommendation.reason = "it is the only engine that ran the model within the error allowed";
  } else if (aim == Aim::kPortability) {
    recommendation.reason = "of those that gave the right answers, it is released for the most platforms";
  } else {
    recommendation.reason = fmt::format("{}, against {} for {}", figure_of(best, aim), figure_of(*ranked[1], aim),
                                        ranked[1]->choice.label());
  }
  for (size_t i = 1; i < ranked.size(); ++i) {
    if (is_tie(best, *ranked[i], aim)) recommendation.tied_with.push_back(ranked[i]->choice.label());
  }
  return recommendation;
}

}  // namespace strop
