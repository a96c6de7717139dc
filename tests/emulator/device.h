#pragma once

// The emulated GPU behind the driver's functions.

#include <cuda.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "machine.h"

namespace emulator {

/// Work is done only when something waits for it, so a missing wait gives a wrong result every time.
struct Work {
  std::vector<std::shared_ptr<Work>> after;
  /// Empty once it is done.
  std::function<void()> action;
  double finished_at = 0;
};

using Graph = std::vector<std::function<void()>>;

}  // namespace emulator

struct CUstream_st {
  std::shared_ptr<emulator::Work> last;
  std::optional<emulator::Graph> capture;
  bool ends_in_kernel = false;
};

struct CUevent_st {
  std::shared_ptr<emulator::Work> work;
  bool is_timed;
};

namespace emulator {

/// A call that the real driver would refuse.
struct Refusal {
  CUresult result;
};

/// The environment variable `EMULATOR_<name>`, or `absent`.
int64_t setting(const char* name, int64_t absent);
inline int64_t capability() { return setting("CAPABILITY", 90); }
inline int64_t multiprocessors() { return setting("MULTIPROCESSORS", 132); }
inline int64_t most_shared_bytes() {
  return (capability() == 90 ? 227 : capability() == 80 ? 163 : capability() == 75 ? 64 : 99) << 10;
}

struct Device {
  CUstream_st& stream(CUstream handle);
  /// Or adds it to the graph that the stream is capturing.
  void enqueue(CUstream handle, std::function<void()> action);
  void finish(const std::shared_ptr<Work>& work);
  void finish_all();

  std::recursive_mutex mutex;
  GlobalMemory memory;
  CUstream_st default_stream;
  std::set<CUstream> streams;
  /// What is left of streams that have been destroyed.
  std::vector<std::shared_ptr<Work>> orphans;
  std::map<uint64_t, size_t> allocations;
  size_t allocated = 0;
  /// In microseconds. It follows from the instructions executed, and says nothing of a real GPU.
  double clock = 0;
  /// After a fault, every call gives it.
  CUresult failure = CUDA_SUCCESS;
  std::map<std::string, int64_t> counts;
};

Device& device();
/// The contexts that this thread has pushed.
extern thread_local int context_depth;

/// Runs the body of one of the driver's functions.
CUresult call(const char* name, const std::function<void()>& body);
inline void require(bool holds, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!holds) throw Refusal{otherwise};
}

}  // namespace emulator
