#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "measure/engine.h"
#include "measure/latency.h"

namespace strop {

/// Requests that a server gave no result for. They are in no latency and no throughput.
struct Losses {
  /// It said that it was overloaded.
  size_t refused = 0;
  size_t failed = 0;
  /// The time that they took.
  double seconds = 0;
  /// Why the first one failed, or if none did, why the first was refused.
  std::string reason;

  size_t count() const { return refused + failed; }
  void add(const Losses& more);
};

/// Such as `3 refused, 0 failed (the queue is full)`.
std::string describe(const Losses& losses);

struct Runs : Timing {
  Runs(Timing timing = {}) : Timing(std::move(timing)) {}  // NOLINT(google-explicit-constructor): an engine loses none.

  Losses losses;
};

/// One caller of a model, with the contract of `Engine::time`. A lost request counts towards `runs` and `seconds`.
using Stream = std::function<Runs(size_t runs, double seconds)>;

/// Fails unless there may be so many streams.
void check_stream_count(int count);

/// The stream owns the engine.
Stream stream_of(std::shared_ptr<Engine> engine);

/// Callers that can run at once. Strop's share one session, and each of another engine's has a worker to itself.
std::vector<Stream> open_streams(const EngineChoice& choice, const Workload& workload, const Feed& feed, int count);

struct WarmUp {
  size_t runs = 0;
  bool settled = false;
};

/// Runs for at least `seconds`, and then until times stop falling or ten times as long has passed.
WarmUp warm_up(const Stream& stream, double seconds);
/// All at once.
void warm_up(std::span<const Stream> streams, double seconds);

struct Throughput {
  Latency latency;
  double runs_per_second = 0;
  double cpu_seconds = 0;
  /// Processor time over wall time.
  double cpu_cores = 0;
  Losses losses;
};

/// Runs every stream back to back, for as long as `schedule` asks. `watch` is called a few times a second. Fails
/// if every request is lost.
Throughput measure_throughput(std::span<const Stream> streams, const Schedule& schedule,
                              const std::function<void()>& watch = {});

/// Calls `work(index)` on `count` threads, of which this is the first, and throws the first error. An error on any
/// thread cancels the others.
void in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace strop
