#include "measure/evidence.h"
#include "measure/device_memory.h"

#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "base/log.h"
#include "base/memory.h"
#include "measure/calibration.h"

namespace strop {
namespace {

constexpr size_t kRoundsInSchedule = 6;
constexpr size_t kCalibratedRounds = 10;
constexpr size_t kFewestTurns = 4;

std::vector<std::vector<double>> one_of_rounds(size_t rounds, std::span<const Stream> streams, double run_seconds,
                                               const Schedule& schedule) {
  return interleave(streams, run_seconds, std::max(kFewestTurns, schedule.runs / rounds),
                    schedule.runs > 0 ? 0 : schedule.seconds / static_cast<double>(rounds));
}

/// Strop counts its own memory exactly. Weights are packed as the first run is planned, so they are found as what the
/// session holds besides its arena.
void count_memory(const Subject& subject, Footprint& footprint) {
  auto session = std::make_unique<Session>(subject.workload.model.read(), subject.workload.engine);
  size_t arena = 0;
  size_t outputs = 0;
  {
    Trace trace;
    std::vector<Tensor> results = session->run(subject.feed.inputs, &trace);
    for (const TraceSpan& span : trace) {
      for (const BufferInfo& buffer : span.kernel->buffers) {
        if (buffer.offset) arena = std::max(arena, *buffer.offset + buffer.bytes);
      }
    }
    outputs = allocated_bytes();
    results.clear();
    outputs -= std::min(outputs, allocated_bytes());
  }
  footprint.device_memory = memory_on_gpu(*session);
  if (footprint.device_memory) arena = 0;  // It is not the host's.
  size_t held = allocated_bytes();
  session.reset();
  held -= std::min(held, allocated_bytes());
  footprint.static_bytes = held - std::min(held, arena);
  footprint.dynamic_bytes = arena + outputs;
}

std::vector<NamedTime> slowest_first(const std::map<std::string, double>& times) {
  std::vector<NamedTime> list;
  for (const auto& [name, seconds] : times) list.push_back({name, seconds});
  std::ranges::stable_sort(list, std::greater(), &NamedTime::seconds);
  return list;
}

/// A gate compares the times of answers, so it cannot go on without one.
Stream lossless_stream(const Subject& subject) {
  return [stream = subject.streams(1).front()](size_t runs, double seconds) {
    Runs made = stream(runs, seconds);
    if (made.losses.count() > 0) fail("a gate needs an answer to every request: {}", describe(made.losses));
    return made;
  };
}

}  // namespace

std::vector<Stream> Subject::streams(int count) const {
  return endpoint ? endpoint->connect(feed.inputs, count) : open_streams(choice, workload, feed, count);
}

Footprint measure_footprint(const Subject& subject, int processes) {
  if (subject.endpoint) return {};
  EngineChoice fresh = subject.choice;
  fresh.isolated = true;
  Footprint footprint;
  std::vector<double> loads, first_results, peaks;
  for (int i = 0; i < processes; ++i) {
    const std::unique_ptr<Engine> engine = open_engine(fresh, subject.workload, subject.feed);
    const EngineMemory& memory = engine->memory();
    loads.push_back(engine->info().load_seconds);
    first_results.push_back(engine->info().first_result_seconds);
    peaks.push_back(static_cast<double>(memory.peak));
    footprint.static_bytes = memory.loaded - std::min(memory.loaded, memory.base);
    footprint.dynamic_bytes = memory.peak - std::min(memory.peak, memory.loaded);
  }
  footprint.load_seconds = median(loads);
  footprint.first_result_seconds = median(first_results);
  footprint.peak_resident_bytes = static_cast<size_t>(median(peaks));
  footprint.peak_resident_range = {std::ranges::min(peaks), std::ranges::max(peaks)};
  if (subject.choice.is_in_process()) count_memory(subject, footprint);
  return footprint;
}

std::vector<std::vector<double>> interleave(std::span<const Stream> streams, double run_seconds, size_t turns,
                                            double seconds) {
  constexpr double kShortestTurn = 1e-3;
  // A short run is slowed by the caches and the polling threads that the last turn left. The median of three is not.
  constexpr double kShortRun = 0.02;
  const size_t runs = run_seconds < kShortRun ? 3 : 1;

  std::vector<std::vector<double>> times(streams.size());
  const int64_t start = now_ns();
  for (size_t turn = 0; turn < turns || turn % 2 == 1 || seconds_since(start) < seconds; ++turn) {
    check_cancelled();
    for (size_t place = 0; place < streams.size(); ++place) {
      const size_t index = turn % 2 == 0 ? place : streams.size() - 1 - place;
      times[index].push_back(median(streams[index](runs, kShortestTurn).seconds));
    }
  }
  return times;
}

void add_paired_rounds(const Subject& baseline, const Subject& candidate, double run_seconds, const Schedule& schedule,
                       PairedRounds& rounds) {
  for (const bool baseline_first : {true, false}) {
    const Stream streams[] = {lossless_stream(baseline_first ? baseline : candidate),
                              lossless_stream(baseline_first ? candidate : baseline)};
    const auto times = one_of_rounds(kRoundsInSchedule, streams, run_seconds, schedule);
    const std::vector<double>& before = times[baseline_first ? 0 : 1];
    const std::vector<double>& after = times[baseline_first ? 1 : 0];
    rounds.baseline_seconds.push_back(median(before));
    rounds.ratios.push_back(median(ratios(after, before)));
  }
}

CalibratedRounds measure_calibrated(const Subject& subject, double run_seconds, const Schedule& schedule) {
  const int threads = subject.feed.setup.threads;
  CalibratedRounds rounds;
  for (size_t round = 0; round < kCalibratedRounds; ++round) {
    const Stream streams[] = {compute_calibration(threads, run_seconds), lossless_stream(subject),
                              memory_calibration(threads, run_seconds)};
    const auto times = one_of_rounds(kCalibratedRounds, streams, run_seconds, schedule);
    rounds.compute.push_back(median(times[0]));
    rounds.model.push_back(median(times[1]));
    rounds.memory.push_back(median(times[2]));
  }
  return rounds;
}

Breakdown measure_breakdown(const Subject& subject, double run_seconds) {
  if (subject.endpoint) return {};
  constexpr double kProfileSeconds = 0.1;
  const auto runs = static_cast<size_t>(std::clamp(kProfileSeconds / run_seconds, 5.0, 50.0));
  // Medians of single runs shed interruptions, but a worker may have to load its model again for each profile.
  const size_t runs_at_once = subject.choice.is_in_process() ? 1 : runs;

  const std::unique_ptr<Engine> engine = subject.open();
  std::map<std::pair<std::string, std::string>, std::vector<double>> samples;
  try {
    for (size_t done = 0; done < runs; done += runs_at_once) {
      for (const EngineNode& node : engine->profile(runs_at_once).nodes) {
        std::vector<double>& times = samples[{node.op, node.name}];
        times.resize(runs / runs_at_once);
        times[done / runs_at_once] += node.seconds;
      }
    }
  } catch (const Error& error) {
    log(LogLevel::kWarning, "a gate cannot name the operators responsible: {}", error.what());
    return {};
  }
  std::map<std::string, double> operators, nodes;
  for (const auto& [key, times] : samples) {
    operators[key.first] += median(times);
    nodes[key.second] += median(times);
  }
  return {slowest_first(operators), slowest_first(nodes)};
}

}  // namespace strop
