#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/profile/roofline.h"
#include "measure/workload.h"

namespace strop {

/// Means over the profiled runs, for one run.
struct Usage {
  double calls = 0;
  double seconds = 0;
  /// Of the time in all kernels, from 0 to 1.
  double share = 0;
  Cost cost;

  Usage& operator+=(const Usage& other);
  Usage operator/(double runs) const;
  double flops_per_second() const { return seconds > 0 ? cost.flops / seconds : 0; }
  double bytes_per_second() const { return seconds > 0 ? cost.bytes / seconds : 0; }
};

struct NodeInput {
  DType dtype = DType::kUndefined;
  Shape shape;
  bool is_constant = false;
};

/// One kernel of the plan, in the user's names.
struct NodeProfile {
  /// The user's node that the kernel is built round.
  std::string name;
  std::string op;
  std::string kernel;
  /// The user's other nodes that the kernel does the work of.
  std::vector<SourceNode> fused;
  /// All those nodes, as indices into `Model::source_nodes`.
  std::vector<uint32_t> origins;
  /// What they read from other nodes. Those whose shapes only the run decides are left out.
  std::vector<NodeInput> inputs;
  DType output_dtype = DType::kUndefined;
  /// At its first call. Absent where another engine's profiler does not say.
  std::optional<Shape> output_shape;
  Usage usage;

  /// Whether it only rearranges or converts data.
  bool is_copy() const;
  /// The bytes of its constant inputs, or of the others.
  double input_bytes(bool constant) const;
};

struct OperatorProfile {
  std::string op;
  Usage usage;
};

struct TimelineSpan {
  /// An index into `ProfileReport::nodes`.
  size_t node = 0;
  int64_t start_ns = 0;
  int64_t end_ns = 0;
};

struct TimelineRun {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  std::vector<TimelineSpan> spans;
};

/// The buffers of one run, step by step. A loop's body counts once for each set of sizes that it meets.
struct MemoryProfile {
  struct Step {
    /// An index into `ProfileReport::nodes`.
    size_t node = 0;
    size_t live_bytes = 0;
  };
  struct Buffer {
    size_t bytes = 0;
    size_t first_step = 0;
    size_t last_step = 0;
    /// Where it lies in the arena. A result is not there.
    std::optional<size_t> offset;
  };

  std::vector<Step> steps;
  /// Largest first.
  std::vector<Buffer> buffers;

  /// There must be a step.
  const Step& peak() const;
  size_t arena_bytes() const;
};

struct Finding {
  /// Such as `compute-bound`. docs/profile.md lists them.
  std::string kind;
  /// How much of the time it is about, or of the peak of memory.
  double share = 0;
  std::string message;
  std::string next_step;
  /// The nodes most to blame.
  std::vector<std::string> nodes;
};

/// The time of a node or an operator type in two profiles. It is absent from one that has no such name.
struct TimeChange {
  std::string name;
  std::optional<double> baseline_seconds;
  std::optional<double> seconds;

  double growth() const { return seconds.value_or(0) - baseline_seconds.value_or(0); }
};

struct ProfileDifference {
  std::string baseline;
  double baseline_run_seconds = 0;
  /// Both by the size of the change, largest first.
  std::vector<TimeChange> operators;
  std::vector<TimeChange> nodes;
};

struct ProfileReport {
  Setup setup;
  /// The engine's label, or `trace` for the summary of one.
  std::string engine = "strop";
  std::string engine_version;
  size_t runs = 0;
  double load_seconds = 0;
  /// The mean time of a run, and the part of it that is in kernels.
  double run_seconds = 0;
  double kernel_seconds = 0;
  /// The median of a profiled run's time over that of the plain run beside it, less one.
  std::optional<double> overhead;
  /// All slowest first.
  std::vector<NodeProfile> nodes;
  std::vector<OperatorProfile> operators;
  /// What a trace shows to have run on a GPU, beside the nodes that launched it.
  std::vector<NodeProfile> device_kernels;
  /// The first runs, span by span.
  std::vector<TimelineRun> timeline;
  MemoryProfile memory;
  std::optional<DeviceMemoryUse> device_memory;
  std::optional<Roofline> roofline;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::optional<ProfileDifference> difference;
};

/// Times Strop's kernels and no more: the report has no roofline, node inputs or findings.
ProfileReport profile(const Workload& workload, const Schedule& schedule);

struct ProfileOptions {
  EngineChoice engine;
  /// What to show the difference from.
  std::optional<ModelSource> baseline;
  /// Alternates profiled runs with plain ones, to measure what profiling costs.
  bool measure_overhead = false;
};

/// The whole of `strop profile`. The model and the baseline may each be a trace or a saved profile, which is read.
ProfileReport profile(const Workload& workload, const Schedule& schedule, const ProfileOptions& options);

/// Lists the `top` slowest nodes, or all if that is 0.
std::string to_text(const ProfileReport& report, size_t top);
std::string to_json(const ProfileReport& report);
/// The timeline as Chrome trace events, laid out as ONNX Runtime's are. Fails on a report that has none.
std::string to_chrome_trace(const ProfileReport& report);

}  // namespace strop
