// Takes a profile from wherever it is to be had, and explains it.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>

#include "base/error.h"
#include "io/files.h"
#include "measure/engine.h"
#include "measure/profile/parts.h"

namespace strop {
namespace {

// Another engine's profiler keeps every event of every run.
constexpr double kMostEngineRuns = 1000;
constexpr size_t kFewestEngineRuns = 10;

/// Absent for a model: no ONNX file starts with a bracket.
std::optional<ProfileReport> read_recording(const ModelSource& source) {
  if (std::error_code error; !std::filesystem::is_regular_file(source.path, error)) return std::nullopt;
  const SharedBytes file = map_file(source.path);
  const size_t first = file.view.find_first_not_of(" \t\r\n");
  if (first == std::string_view::npos || (file.view[first] != '[' && file.view[first] != '{')) return std::nullopt;
  try {
    std::optional<ProfileReport> report = read_trace(file.view);
    if (report) report->setup.model = source.name;
    if (!report) report = read_saved_profile(file.view);
    add_totals(*report);
    return report;
  } catch (const Error& error) {
    fail("'{}' is not a model, a trace or a saved profile: {}", source.name, error.what());
  }
}

ProfileReport profile_engine(const Workload& workload, const Schedule& schedule, const EngineChoice& choice) {
  const Feed feed = make_feed(workload);
  const std::unique_ptr<Engine> engine = open_engine(choice, workload, feed);
  const double one_run = engine->time(1, schedule.warmup_seconds).seconds.back();
  const auto fitting = static_cast<size_t>(std::min(kMostEngineRuns, schedule.seconds / std::max(one_run, 1e-9)));
  const size_t runs = schedule.runs > 0 ? schedule.runs : std::max(fitting, kFewestEngineRuns);
  const EngineProfile profile = engine->profile(runs);

  const EngineInfo& info = engine->info();
  ProfileReport report{.setup = feed.setup,
                       .engine = choice.label(),
                       .engine_version = info.version,
                       .runs = runs,
                       .load_seconds = info.load_seconds,
                       .run_seconds = profile.run_seconds,
                       .notes = info.notes};
  report.setup.device = info.device;
  for (const auto& [name, op, kernel, calls, seconds] : profile.nodes) {
    report.nodes.push_back({.name = name, .op = op, .kernel = kernel, .usage = {calls, seconds}});
  }
  add_totals(report);
  return report;
}

std::vector<ProfileReport> measure(const std::vector<Workload>& workloads, const Schedule& schedule,
                                   const ProfileOptions& options) {
  if (workloads.empty()) return {};
  if (options.engine.is_in_process()) return time_kernels(workloads, schedule, options.measure_overhead);
  std::vector<ProfileReport> reports;
  for (const Workload& workload : workloads) reports.push_back(profile_engine(workload, schedule, options.engine));
  return reports;
}

std::vector<TimeChange> changes(const ProfileReport& baseline, const ProfileReport& report,
                                std::string NodeProfile::*key) {
  std::map<std::string, TimeChange> by_name;
  const auto add = [&](const ProfileReport& side, std::optional<double> TimeChange::*seconds) {
    for (const NodeProfile& node : side.nodes) {
      TimeChange& change = by_name.try_emplace(node.*key, TimeChange{node.*key}).first->second;
      change.*seconds = (change.*seconds).value_or(0) + node.usage.seconds;
    }
  };
  add(baseline, &TimeChange::baseline_seconds);
  add(report, &TimeChange::seconds);
  std::vector<TimeChange> rows;
  for (auto& [name, change] : by_name) rows.push_back(std::move(change));
  std::ranges::stable_sort(rows, std::greater(), [](const TimeChange& row) { return std::abs(row.growth()); });
  return rows;
}

void add_difference(ProfileReport& report, const ProfileReport& baseline, const std::string& name) {
  report.difference = {name, baseline.run_seconds, changes(baseline, report, &NodeProfile::op),
                       changes(baseline, report, &NodeProfile::name)};
  if (baseline.engine == "trace" || report.engine == "trace") return;
  const auto same_input = [](const InputUsed& a, const InputUsed& b) { return a.shape == b.shape; };
  const Setup &before = baseline.setup, &after = report.setup;
  for (const auto& [what, same] : {std::pair("engine", baseline.engine == report.engine),
                                   {"device", before.device == after.device},
                                   {"precision", before.precision == after.precision},
                                   {"threads", before.threads == after.threads},
                                   {"input shapes", std::ranges::equal(before.inputs, after.inputs, same_input)}}) {
    if (!same) report.notes.push_back(fmt::format("The baseline differs in its {}.", what));
  }
}

}  // namespace

ProfileReport profile(const Workload& workload, const Schedule& schedule, const ProfileOptions& options) {
  std::optional<ProfileReport> recorded = read_recording(workload.model);
  std::optional<ProfileReport> baseline = options.baseline ? read_recording(*options.baseline) : std::nullopt;
  const bool runs_here = !recorded && options.engine.is_in_process();
  if (options.measure_overhead && !runs_here) fail("the overhead can be measured only for a model on Strop's engine");

  std::vector<Workload> workloads;
  if (!recorded) workloads.push_back(workload);
  if (options.baseline && !baseline) workloads.emplace_back(workload).model = *options.baseline;
  std::vector<ProfileReport> measured = measure(workloads, schedule, options);
  if (options.baseline && !baseline) baseline = std::move(measured.back());

  ProfileReport report = std::move(recorded ? *recorded : measured.front());
  if (runs_here) {
    describe_operands(workload.model.read(), report);
    if (report.setup.device == "cpu") report.roofline = measure_roofline(report.setup.threads);
  }
  report.findings = diagnose(report);
  if (baseline) add_difference(report, *baseline, options.baseline->name);
  return report;
}

}  // namespace strop
