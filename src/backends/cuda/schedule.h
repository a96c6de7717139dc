#pragma once

// What planning gives: kernels as source text, and the buffers between them. None of it needs a GPU.

#include <array>
#include <optional>
#include <variant>
#include <vector>

#include "backends/cuda/chip.h"
#include "backends/cuda/constant.h"
#include "base/trace.h"

namespace strop::cuda {

/// Every buffer starts on a multiple of this, and may be read up to the next one.
inline constexpr size_t kBufferAlignment = 256;
/// How many ints the buffer of counters holds.
inline constexpr int64_t kCounters = 4096;

struct Buffer {
  enum class Kind {
    kTemporary,
    kConstant,
    /// Ints for the blocks of one kernel to count with. They are zero when it starts, and it leaves them so.
    kCounters,
    /// A flag and a number, both int64, by which a kernel reports bad data.
    kFault,
  };

  size_t bytes() const { return static_cast<size_t>(size) * size_of(dtype); }

  Kind kind = Kind::kTemporary;
  DType dtype = DType::kF32;
  int64_t size = 0;
  std::shared_ptr<const Constant> constant;
  /// Throws the error for a fault's number.
  std::function<void(int64_t)> raise;
};

struct Access {
  uint32_t buffer;
  bool writes;
};

struct Geometry {
  std::array<int64_t, 3> blocks = {1, 1, 1};
  int threads = 256;
  /// Dynamic shared memory.
  int64_t shared_bytes = 0;
};

/// A kernel named `kernel`, whose one parameter is a struct of the buffers' addresses, and then any `sizes`.
struct Launch {
  std::string source;
  std::vector<Access> buffers;
  Geometry geometry;
  Ints sizes;
};

struct Request;
class Routine;

/// A call of one of NVIDIA's libraries. Both classes are in `vendor/`.
struct LibraryCall {
  std::shared_ptr<const Request> request;
  std::vector<Access> buffers;
  /// The tuner sets it, and adds a buffer for its workspace.
  std::shared_ptr<const Routine> routine;
};

/// One way to do a step.
struct Candidate {
  std::vector<Access> accesses() const {
    std::vector<Access> all = call ? call->buffers : std::vector<Access>();
    for (const Launch& launch : launches) all.insert(all.end(), launch.buffers.begin(), launch.buffers.end());
    return all;
  }

  /// Such as `mma 64x64x32`. No two candidates of a step share one.
  std::string name;
  std::vector<Launch> launches;
  /// It comes before the launches. A step's first candidate has none.
  std::optional<LibraryCall> call;
};

struct Step {
  /// Names the same step in the region's schedules for other shapes.
  std::string key;
  KernelInfo info;
  /// The first is the planner's guess. Where there are more, the fastest that agrees with the first is used.
  std::vector<Candidate> candidates;
  /// After tuning, the name of the fastest that calls no library, and so can serve a new shape at once.
  std::string general_choice;
};

/// The name of a candidate, by the key of its step.
using Choices = std::map<std::string, std::string>;

struct Terminal {
  Shape shape;
  /// A dense row-major temporary. Absent for an input that no kernel reads, and for an output that is `known`.
  std::optional<uint32_t> buffer;
  Tensor known;
};

struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
  /// The coarsest of any node, which bounds how closely candidates can agree.
  Precision precision = Precision::kF32;
  /// Kernels and weights that tuning has loaded, and that the plan will want.
  std::vector<std::shared_ptr<const void>> loaded;
};

}  // namespace strop::cuda
