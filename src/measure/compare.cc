#include "measure/compare.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/log.h"
#include "verify/probe.h"

namespace strop {
namespace {

// Long enough to refill the caches, and short enough that a change in the machine's load reaches every engine.
constexpr double kTurnSeconds = 0.1;
constexpr size_t kFewestTurns = 10;

/// An engine for as long as it works, and its row.
struct Entrant {
  EngineResult result;
  std::unique_ptr<Engine> engine;
  std::vector<double> samples;
  double seconds = 0;

  void attempt(const std::function<void()>& step) {
    if (!result.failure.empty()) return;
    try {
      step();
    } catch (const Error& error) {
      result = {.choice = result.choice, .failure = error.what()};
      engine.reset();
    }
  }
};

Difference worst_difference(const std::vector<NamedTensor>& actual, const std::vector<NamedTensor>& expected) {
  Difference worst;
  bool vacuous = !expected.empty();
  for (const NamedTensor& output : expected) {
    const Difference difference = difference_at(output, actual);
    vacuous &= difference.vacuous;
    if (difference.error <= worst.error) continue;
    worst = difference;
    if (!worst.cause.empty()) worst.cause = fmt::format("output '{}': {}", output.name, worst.cause);
  }
  if (vacuous) worst = {.cause = "every output is all NaN, so agreement proves nothing", .vacuous = true};
  return worst;
}

/// Returns whether the engine needed another turn.
bool take_turn(Entrant& entrant, const Schedule& schedule) {
  const size_t made = entrant.samples.size();
  const auto runs = static_cast<size_t>(schedule.runs);
  if (runs > 0 ? made >= runs : entrant.seconds >= schedule.seconds && made >= samples_needed(50)) return false;
  entrant.engine->time(1);  // Wakes the threads, and refills the caches after the others' turns.
  const int64_t start = now_ns();
  std::vector<double> times =
      (runs > 0 ? entrant.engine->time(std::min(runs - made, (runs + kFewestTurns - 1) / kFewestTurns))
                : entrant.engine->time(1, std::min(kTurnSeconds, schedule.seconds / kFewestTurns)))
          .seconds;
  entrant.seconds += seconds_since(start);
  entrant.samples.insert(entrant.samples.end(), times.begin(), times.end());
  std::ranges::nth_element(times, times.begin() + std::ssize(times) / 2);
  entrant.result.turn_seconds.push_back(times[times.size() / 2]);
  return true;
}

/// The runs a second of one single-threaded process for each thread, all at once.
double rate_of_streams(const EngineChoice& choice, Workload workload, const Feed& feed, const Schedule& schedule) {
  workload.engine.threads = 1;
  std::vector<std::unique_ptr<Engine>> engines;
  for (int i = 0; i < feed.setup.threads; ++i) engines.push_back(open_engine(choice, workload, feed));
  std::vector<std::future<double>> rates;
  for (const auto& engine : engines) {
    rates.push_back(std::async(std::launch::async, [&] {
      engine->time(1, schedule.warmup_seconds);
      const Timing timing = schedule.runs > 0 ? engine->time(schedule.runs) : engine->time(1, schedule.seconds);
      return 1 / summarize_latency(timing.seconds).mean;
    }));
  }
  double total = 0;
  for (std::future<double>& rate : rates) total += rate.get();
  return total;
}

/// Leaves each entrant loaded and judged, or failed.
void enter(std::vector<Entrant>& entrants, const Workload& workload, const Feed& feed, CompareReport& report) {
  std::vector<NamedTensor> expected;
  try {
    expected =
        run_once({}, workload.model.read(), {.threads = workload.engine.threads, .simplify = false}, feed.inputs);
    report.reference = "strop with every rewrite off";
  } catch (const Error& error) {
    log(LogLevel::kInfo, "Strop cannot be the reference: {}", error.what());
  }
  for (Entrant& entrant : entrants) {
    EngineResult& result = entrant.result;
    log(LogLevel::kInfo, "loading the model in {}", result.choice.label());
    entrant.attempt([&] {
      entrant.engine = open_engine(result.choice, workload, feed);
      const std::vector<NamedTensor> outputs = entrant.engine->outputs();
      if (report.reference.empty()) {
        expected = outputs;
        report.reference = result.choice.label();
      }
      result.info = entrant.engine->info();
      result.memory = entrant.engine->memory();
      result.difference = worst_difference(outputs, expected);
      result.accurate = result.difference.error <= report.max_error;
      if (result.info.threads != feed.setup.threads)
        result.info.notes.push_back(
            fmt::format("it uses {} of the {} threads", result.info.threads, feed.setup.threads));
    });
  }
}

}  // namespace

Aim parse_aim(std::string_view name) {
  const auto found = std::ranges::find(kAimNames, name);
  if (found == kAimNames.end()) fail("'{}' is not an aim: choose latency, throughput, memory or portability", name);
  return static_cast<Aim>(found - kAimNames.begin());
}

CompareReport compare(const Workload& workload, const Schedule& schedule, const CompareOptions& options) {
  schedule.check();
  if (!(options.timeout_seconds >= 0 && options.max_error.value_or(0) >= 0))
    fail("the timeout and the largest error cannot be negative");
  const Feed feed = make_feed(workload);
  CompareReport report{.setup = feed.setup,
                       .aim = options.aim,
                       .max_error = options.max_error.value_or(workload.engine.precision == "f32" ? 1e-3 : 5e-2)};
  std::vector<Entrant> entrants;
  for (EngineChoice choice : options.engines.empty() ? installed_engines(workload.engine.device) : options.engines) {
    choice.isolated = true;
    choice.timeout_seconds = options.timeout_seconds;
    entrants.push_back({.result = {.choice = std::move(choice)}});
  }
  enter(entrants, workload, feed, report);

  for (Entrant& entrant : entrants) entrant.attempt([&] { entrant.engine->time(0, schedule.warmup_seconds); });
  for (size_t round = 0, turns = 1; turns > 0; ++round) {
    turns = 0;
    for (size_t i = 0; i < entrants.size(); ++i) {
      Entrant& entrant = entrants[(round + i) % entrants.size()];
      entrant.attempt([&] { turns += take_turn(entrant, schedule); });
    }
  }

  for (Entrant& entrant : entrants) entrant.engine.reset();
  for (Entrant& entrant : entrants) {
    EngineResult& result = entrant.result;
    entrant.attempt([&] {
      result.latency = summarize_latency(std::move(entrant.samples));
      result.runs_per_second = 1 / result.latency.mean;
      if (options.aim != Aim::kThroughput || feed.setup.threads == 1) return;
      try {
        if (const double rate = rate_of_streams(result.choice, workload, feed, schedule);
            rate > result.runs_per_second) {
          result.runs_per_second = rate;
          result.streams = feed.setup.threads;
        }
      } catch (const Error& error) {
        result.info.notes.push_back(fmt::format("it could not run as several processes: {}", error.what()));
      }
    });
    report.engines.push_back(std::move(result));
  }
  return report;
}

}  // namespace strop
