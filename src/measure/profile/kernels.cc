// Times the kernels of Strop's own engine.

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "base/version.h"
#include "measure/device_memory.h"
#include "measure/profile/parts.h"

namespace strop {
namespace {

// The timeline takes whole runs until it has this many events, which a viewer opens at once.
constexpr size_t kTimelineEvents = 20'000;

NodeProfile name_kernel(const KernelInfo& kernel, const std::vector<SourceNode>& sources) {
  NodeProfile node{
      .op = kernel.op, .kernel = kernel.kernel, .origins = kernel.origins, .output_shape = kernel.output_shape};
  for (const uint32_t origin : kernel.origins) node.fused.push_back(sources.at(origin));
  if (node.fused.empty()) {
    node.name = "(" + kernel.op + ")";
    return node;
  }
  auto main = std::ranges::find(node.fused, kernel.op, &SourceNode::op_type);
  if (main == node.fused.end()) --main;  // A formula is called after the node that gives its result.
  node.name = main->name;
  node.fused.erase(main);
  return node;
}

/// Runs one workload, and sums its traces by kernel. Plans for different sizes, as in a loop, share their kernels.
class Profiler {
 public:
  explicit Profiler(const Workload& workload) : loaded_(load(workload)) {
    report_.setup = loaded_.setup;
    report_.engine_version = kVersion;
    report_.load_seconds = loaded_.load_seconds;
    loaded_.time_run(&trace_);  // Makes the plan and sizes the trace, even with no warm-up.
  }

  const LoadedWorkload& loaded() const { return loaded_; }

  /// Returns the seconds that it spent running.
  double run(bool measure_overhead) {
    if (!measure_overhead) return run_traced();
    // The order alternates, since the first of a pair finds the caches as the tally left them.
    const bool plain_first = ratios_.size() % 2 == 0;
    const double first = plain_first ? loaded_.time_run() : run_traced();
    const double second = plain_first ? run_traced() : loaded_.time_run();
    ratios_.push_back(plain_first ? second / first : first / second);
    return first + second;
  }

  ProfileReport finish() {
    const auto runs = static_cast<double>(report_.runs);
    for (NodeProfile& node : report_.nodes) node.usage = node.usage / runs;
    report_.run_seconds /= runs;
    if (!ratios_.empty()) {
      std::ranges::sort(ratios_);
      report_.overhead = (ratios_[(ratios_.size() - 1) / 2] + ratios_[ratios_.size() / 2]) / 2 - 1;
    }
    report_.device_memory = memory_on_gpu(loaded_.session);
    follow_buffers();
    add_totals(report_);
    return std::move(report_);
  }

 private:
  double run_traced() {
    trace_.clear();
    TimelineRun run{.start_ns = now_ns()};
    const double seconds = loaded_.time_run(&trace_);
    run.end_ns = now_ns();
    for (const TraceSpan& span : trace_) {
      const size_t index = index_of(*span.kernel);
      report_.nodes[index].usage +=
          {.calls = 1, .seconds = static_cast<double>(span.end_ns - span.start_ns) * 1e-9, .cost = span.kernel->cost};
      if (events_ < kTimelineEvents) run.spans.push_back({index, span.start_ns, span.end_ns});
    }
    ++report_.runs;
    report_.run_seconds += seconds;
    if (events_ < kTimelineEvents) report_.timeline.push_back(std::move(run));
    events_ += trace_.size() + 1;
    return seconds;
  }

  size_t index_of(const KernelInfo& kernel) {
    const auto key = std::tie(kernel.origins, kernel.op, kernel.kernel);
    if (const auto found = indices_.find(key); found != indices_.end()) return found->second;
    report_.nodes.push_back(name_kernel(kernel, loaded_.session.source_nodes()));
    return indices_[key] = report_.nodes.size() - 1;
  }

  /// A plan's steps are consecutive in a trace, so a lifetime in steps is one in spans.
  void follow_buffers() {
    MemoryProfile& memory = report_.memory;
    std::set<const KernelInfo*> seen;
    std::multimap<size_t, size_t> bytes_by_last_step;
    size_t live_bytes = 0;
    for (const TraceSpan& span : trace_) {
      if (!seen.insert(span.kernel.get()).second) continue;
      const size_t step = memory.steps.size();
      for (const auto& [bytes, steps, offset] : span.kernel->buffers) {
        memory.buffers.push_back({bytes, step, step + steps - 1, offset});
        bytes_by_last_step.emplace(step + steps - 1, bytes);
        live_bytes += bytes;
      }
      if (live_bytes == 0) continue;  // It ran outside any plan.
      memory.steps.push_back({index_of(*span.kernel), live_bytes});
      while (const auto ended = bytes_by_last_step.extract(step)) live_bytes -= ended.mapped();
    }
    std::ranges::stable_sort(memory.buffers, std::greater(), &MemoryProfile::Buffer::bytes);
  }

  LoadedWorkload loaded_;
  Trace trace_;
  ProfileReport report_;
  std::map<std::tuple<std::vector<uint32_t>, std::string, std::string>, size_t, std::less<>> indices_;
  std::vector<double> ratios_;
  size_t events_ = 0;
};

}  // namespace

std::vector<ProfileReport> time_kernels(std::span<const Workload> workloads, const Schedule& schedule,
                                        bool measure_overhead) {
  std::deque<Profiler> profilers(workloads.begin(), workloads.end());
  follow(schedule, profilers.front().loaded(), [&] {
    double seconds = 0;
    for (Profiler& profiler : profilers) {
      // Each is timed with its own weights in the caches, as it would be alone.
      if (profilers.size() > 1) profiler.loaded().time_run();
      seconds += profiler.run(measure_overhead);
    }
    return seconds;
  });
  std::vector<ProfileReport> reports;
  for (Profiler& profiler : profilers) reports.push_back(profiler.finish());
  return reports;
}

ProfileReport profile(const Workload& workload, const Schedule& schedule) {
  return std::move(time_kernels({&workload, 1}, schedule, false).front());
}

}  // namespace strop
