#pragma once

#include <string>
#include <vector>

#include "measure/workload.h"

namespace strop {

/// Means over the profiled runs, for one run.
struct Usage {
  double calls = 0;
  double seconds = 0;
  /// Of the time in all kernels, from 0 to 1.
  double share = 0;
  Cost cost;

  double flops_per_second() const { return seconds > 0 ? cost.flops / seconds : 0; }
  double bytes_per_second() const { return seconds > 0 ? cost.bytes / seconds : 0; }
};

/// One kernel of the plan, in the user's names.
struct NodeProfile {
  /// The user's node that the kernel is built round.
  std::string name;
  std::string op;
  std::string kernel;
  /// The user's other nodes that the kernel does the work of.
  std::vector<SourceNode> fused;
  /// At its first call.
  Shape output_shape;
  Usage usage;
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

struct ProfileReport {
  Setup setup;
  size_t runs = 0;
  /// The mean time of a run, and the part of it that is in kernels.
  double run_seconds = 0;
  double kernel_seconds = 0;
  /// Both slowest first.
  std::vector<NodeProfile> nodes;
  std::vector<OperatorProfile> operators;
  /// The first runs, span by span.
  std::vector<TimelineRun> timeline;
};

ProfileReport profile(const Workload& workload, const Schedule& schedule);

/// Lists the `top` slowest nodes, or all if that is 0.
std::string to_text(const ProfileReport& report, size_t top);
std::string to_json(const ProfileReport& report);
/// The timeline as Chrome trace events, named as ONNX Runtime names its own.
std::string to_chrome_trace(const ProfileReport& report);

}  // namespace strop
