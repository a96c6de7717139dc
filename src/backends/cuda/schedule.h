#pragma once

// What planning gives: kernels as source text, and the buffers between them. None of it needs a GPU.

#include <array>
#include <optional>
#include <variant>
#include <vector>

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

/// One way to do a step.
struct Candidate {
  /// Such as `mma 64x64x32`. No two candidates of a step share one.
  std::string name;
  std::vector<Launch> launches;
};

struct Step {
  /// Names the same step in the region's schedules for other shapes.
  std::string key;
  KernelInfo info;
  /// The first is the planner's guess. Where there are more, the fastest that agrees with the first is used.
  std::vector<Candidate> candidates;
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
};

}  // namespace strop::cuda
