#include "measure/gate.h"

#include <algorithm>
#include <map>

namespace strop {
namespace {

constexpr size_t kFewestRounds = 6;
constexpr size_t kMostRounds = 30;
constexpr size_t kCulpritsListed = 5;
// Of the whole change. Less is noise, or not worth a line.
constexpr double kSmallestGrowth = 0.1;
// A change smaller than these never counts: allocations are padded, and the kernel counts resident pages in batches.
constexpr double kCountedSlackBytes = 4 << 10;
constexpr double kResidentSlackBytes = 256 << 10;

GateCheck memory_check(std::string name, size_t baseline, size_t candidate, Bounds ratio, double max_regression) {
  return {.name = std::move(name),
          .in_bytes = true,
          .baseline = static_cast<double>(baseline),
          .candidate = static_cast<double>(candidate),
          .interval = ratio,
          .verdict = judge(ratio, max_regression)};
}

}  // namespace

std::string_view name_of(GateVerdict verdict) {
  return verdict == GateVerdict::kPass ? "pass" : verdict == GateVerdict::kFail ? "fail" : "inconclusive";
}

GateVerdict GateReport::verdict() const { return std::ranges::max(checks, {}, &GateCheck::verdict).verdict; }

GateVerdict judge(Bounds ratio, double max_regression) {
  if (ratio.low > 1 + max_regression) return GateVerdict::kFail;
  return ratio.high <= 1 + max_regression ? GateVerdict::kPass : GateVerdict::kInconclusive;
}

GateCheck check_latency(const std::function<void(PairedRounds&)>& add_rounds, PairedRounds& rounds,
                        double max_regression) {
  while (rounds.ratios.size() < kFewestRounds) add_rounds(rounds);
  while (rounds.ratios.size() < kMostRounds &&
         judge(ratio_interval(rounds.ratios), max_regression) == GateVerdict::kInconclusive) {
    add_rounds(rounds);
  }
  const double baseline = median(rounds.baseline_seconds);
  const Bounds interval = ratio_interval(rounds.ratios);
  return {.name = "latency",
          .baseline = baseline,
          .candidate = baseline * geometric_mean(rounds.ratios),
          .interval = interval,
          .verdict = judge(interval, max_regression)};
}

GateCheck check_latency(const CalibratedRounds& baseline, const CalibratedRounds& candidate, double max_regression) {
  const Bounds raw = ratio_interval(candidate.model, baseline.model);
  Bounds interval = raw;
  for (const auto workload : {&CalibratedRounds::compute, &CalibratedRounds::memory}) {
    const Bounds corrected =
        ratio_interval(ratios(candidate.model, candidate.*workload), ratios(baseline.model, baseline.*workload));
    // Only a clear gain in the machine's speed stands in the way of a pass, or a noisy workload would forbid every one.
    const double speedup = 1 / ratio_interval(candidate.*workload, baseline.*workload).high;
    interval = {std::min(interval.low, corrected.low), std::max(interval.high, raw.high * speedup)};
  }
  return {.name = "latency",
          .baseline = geometric_mean(baseline.model),
          .candidate = geometric_mean(candidate.model),
          .interval = interval,
          .verdict = judge(interval, max_regression)};
}

Bounds drift_between(const CalibratedRounds& baseline, const CalibratedRounds& candidate) {
  const double compute = geometric_mean(candidate.compute) / geometric_mean(baseline.compute);
  const double memory = geometric_mean(candidate.memory) / geometric_mean(baseline.memory);
  return {std::min(compute, memory), std::max(compute, memory)};
}

std::vector<GateCheck> check_footprint(const Footprint& baseline, const Footprint& candidate, bool counted,
                                       double max_regression) {
  std::vector<GateCheck> checks;
  if (counted) {
    const size_t before = std::max<size_t>(1, baseline.static_bytes + baseline.dynamic_bytes);
    const size_t after = std::max<size_t>(1, candidate.static_bytes + candidate.dynamic_bytes);
    const double ratio = static_cast<double>(after) / static_cast<double>(before);
    checks.push_back(memory_check("model memory", before, after, {ratio, ratio}, max_regression));
    if (checks.back().candidate - checks.back().baseline < kCountedSlackBytes) {
      checks.back().verdict = GateVerdict::kPass;
    }
  }
  const Bounds before = baseline.peak_resident_range;
  const Bounds after = candidate.peak_resident_range;
  if (before.low > 0 && after.low > 0) {  // A worker on another system may not know.
    checks.push_back(memory_check("peak RAM", baseline.peak_resident_bytes, candidate.peak_resident_bytes,
                                  {after.low / before.high, after.high / before.low}, max_regression));
    if (after.high - before.low < kResidentSlackBytes) checks.back().verdict = GateVerdict::kPass;
  }
  return checks;
}

std::vector<Growth> find_growth(const std::vector<NamedTime>& baseline, const std::vector<NamedTime>& candidate,
                                const GateCheck& latency) {
  if (baseline.empty() || candidate.empty() || latency.candidate <= latency.baseline) return {};
  std::map<std::string, Growth> by_name;
  const auto add = [&](const std::vector<NamedTime>& times, double whole, double Growth::*side) {
    double total = 0;
    for (const NamedTime& time : times) total += time.seconds;
    for (const auto& [name, seconds] : times) {
      by_name.try_emplace(name, Growth{name}).first->second.*side += total > 0 ? whole * seconds / total : 0;
    }
  };
  add(baseline, latency.baseline, &Growth::baseline_seconds);
  add(candidate, latency.candidate, &Growth::candidate_seconds);

  const auto change = [](const Growth& growth) { return growth.candidate_seconds - growth.baseline_seconds; };
  std::vector<Growth> grown;
  for (const auto& [name, growth] : by_name) {
    if (change(growth) >= kSmallestGrowth * (latency.candidate - latency.baseline)) grown.push_back(growth);
  }
  std::ranges::sort(grown, std::greater(), change);
  grown.resize(std::min(grown.size(), kCulpritsListed));
  return grown;
}

}  // namespace strop
