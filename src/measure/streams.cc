#include "measure/streams.h"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <limits>
#include <thread>

#include "base/cancel.h"

namespace strop {
namespace {

constexpr int kMaxStreams = 1024;
// Bounds the memory that samples take.
constexpr size_t kMaxTimedRuns = 10'000'000;
// Between slices, a measurement can be watched and cancelled.
constexpr double kSliceSeconds = 0.2;

double process_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// One pool serves all of a session's streams, so just one of them counts the process's time.
Stream stream_of(std::shared_ptr<const Session> session, std::vector<Tensor> inputs, bool counts_cpu) {
  return [=](size_t runs, double seconds) {
    Timing timing;
    const double cpu_start = counts_cpu ? process_seconds() : 0;
    for (double spent = 0; timing.seconds.size() < runs || spent < seconds;) {
      const int64_t start = now_ns();
      session->run(inputs);
      spent += timing.seconds.emplace_back(seconds_since(start));
    }
    timing.cpu_seconds = counts_cpu ? process_seconds() - cpu_start : 0;
    return timing;
  };
}

}  // namespace

void Losses::add(const Losses& more) {
  if (count() == 0 || (failed == 0 && more.failed > 0)) reason = more.reason;
  refused += more.refused;
  failed += more.failed;
  seconds += more.seconds;
}

std::string describe(const Losses& losses) {
  return fmt::format("{} refused, {} failed ({})", losses.refused, losses.failed, losses.reason);
}

void check_stream_count(int count) {
  if (count < 1 || count > kMaxStreams) fail("the number of streams must be from 1 to {}, not {}", kMaxStreams, count);
}

Stream stream_of(std::shared_ptr<Engine> engine) {
  return [engine](size_t runs, double seconds) { return engine->time(runs, seconds); };
}

std::vector<Stream> open_streams(const EngineChoice& choice, const Workload& workload, const Feed& feed, int count) {
  check_stream_count(count);
  std::vector<Stream> streams;
  if (count == 1 || !choice.is_in_process()) {
    for (int i = 0; i < count; ++i) streams.push_back(stream_of(open_engine(choice, workload, feed)));
    return streams;
  }
  const auto session = std::make_shared<const Session>(workload.model.read(), workload.engine);
  std::vector<Tensor> inputs(session->inputs().size());
  for (const auto& [name, tensor] : feed.inputs) inputs[session->input_index(name)] = tensor.aligned();
  for (int i = 0; i < count; ++i) streams.push_back(stream_of(session, inputs, i == 0));
  // Callers that overlap each need a plan, which the first run makes.
  in_parallel(streams.size(), [&](size_t i) { streams[i](1, 0); });
  return streams;
}

WarmUp warm_up(const Stream& stream, double seconds) {
  constexpr int kWindows = 5;
  constexpr int kPatience = 10;
  constexpr int kSteadyWindows = 2;
  constexpr double kFalling = 0.98;

  WarmUp warmed;
  double best = std::numeric_limits<double>::infinity();
  double spent = 0;
  for (int steady = 0, windows = 0; seconds > 0 && !warmed.settled; ++windows) {
    // A slow model still gets the few runs that it takes to see a trend.
    if (spent >= kPatience * seconds && windows >= kWindows) break;
    check_cancelled();
    const Runs window = stream(1, std::min(seconds / kWindows, kSliceSeconds));
    const std::vector<double>& times = window.seconds;
    spent += window.losses.seconds;
    if (times.empty() && spent >= seconds) break;
    if (times.empty()) continue;
    const double typical = median(times);
    steady = typical < kFalling * best ? 0 : steady + 1;
    best = std::min(best, typical);
    spent += mean(times) * static_cast<double>(times.size());
    warmed = {.runs = warmed.runs + times.size(), .settled = spent >= seconds && steady >= kSteadyWindows};
  }
  return warmed;
}

void warm_up(std::span<const Stream> streams, double seconds) {
  in_parallel(streams.size(), [&](size_t i) { warm_up(streams[i], seconds); });
}

Throughput measure_throughput(std::span<const Stream> streams, const Schedule& schedule,
                              const std::function<void()>& watch) {
  const size_t count = streams.size();
  const size_t fewest = schedule.runs > 0 ? schedule.runs : samples_needed(50);
  const double seconds = schedule.runs > 0 ? 0 : schedule.seconds;
  std::vector<Runs> timings(count);
  const int64_t start = now_ns();
  in_parallel(count, [&](size_t index) {
    Runs& all = timings[index];
    const size_t share = (fewest + index) / count;
    const size_t most = std::max(share, kMaxTimedRuns / count);
    size_t done = 0;
    for (double spent = 0; done < share || (spent < seconds && done < most);) {
      check_cancelled();
      const size_t fitting = spent > 0 ? static_cast<size_t>(kSliceSeconds * static_cast<double>(done) / spent) : 0;
      const size_t runs = std::max<size_t>(1, std::min(fitting, share - std::min(share, done)));
      const Runs slice = streams[index](runs, std::clamp(seconds - spent, 0.0, kSliceSeconds));
      for (const double time : slice.seconds) spent += all.seconds.emplace_back(time);
      spent += slice.losses.seconds;
      all.cpu_seconds += slice.cpu_seconds;
      all.losses.add(slice.losses);
      done = all.seconds.size() + all.losses.count();
      if (index == 0 && watch) watch();
    }
  });
  double elapsed = seconds_since(start);

  Throughput result;
  std::vector<double> times;
  for (const Runs& timing : timings) {
    times.insert(times.end(), timing.seconds.begin(), timing.seconds.end());
    result.cpu_seconds += timing.cpu_seconds;
    result.losses.add(timing.losses);
  }
  if (times.empty()) fail("no request was answered: {}", describe(result.losses));
  const auto runs = static_cast<double>(times.size());
  result.latency = summarize_latency(std::move(times));
  // This leaves out the pauses between slices.
  if (count == 1) elapsed = runs * result.latency.mean + result.losses.seconds;
  result.runs_per_second = runs / elapsed;
  result.cpu_cores = result.cpu_seconds / elapsed;
  return result;
}

void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const auto guarded = [&](size_t index) {
    try {
      const CancelScope scope([&] { return failed.load(); });
      work(index);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> others;
    for (size_t index = 1; index < count; ++index) others.emplace_back(guarded, index);
    guarded(0);
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace strop
