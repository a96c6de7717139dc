#include "measure/profile.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace strop {
namespace {

// The timeline takes whole runs until it has this many events, which a viewer opens at once.
constexpr size_t kTimelineEvents = 20'000;

NodeProfile name_kernel(const KernelInfo& kernel, const std::vector<SourceNode>& sources) {
  NodeProfile node{.op = kernel.op, .kernel = kernel.kernel, .output_shape = kernel.output_shape};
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

void add(Usage& total, const Usage& part) {
  total.calls += part.calls;
  total.seconds += part.seconds;
  total.share += part.share;
  total.cost += part.cost;
}

/// Sums traces by kernel. Plans for different sizes, as in a loop, count as the same kernels.
class Tally {
 public:
  Tally(const std::vector<SourceNode>& sources, ProfileReport& report) : sources_(sources), report_(report) {}

  void add_run(const Trace& trace, int64_t start_ns, int64_t end_ns) {
    TimelineRun run{start_ns, end_ns};
    for (const TraceSpan& span : trace) {
      const size_t index = index_of(*span.kernel);
      const double seconds = static_cast<double>(span.end_ns - span.start_ns) * 1e-9;
      add(report_.nodes[index].usage, {.calls = 1, .seconds = seconds, .cost = span.kernel->cost});
      report_.kernel_seconds += seconds;
      if (events_ < kTimelineEvents) run.spans.push_back({index, span.start_ns, span.end_ns});
    }
    ++report_.runs;
    report_.run_seconds += static_cast<double>(end_ns - start_ns) * 1e-9;
    if (events_ < kTimelineEvents) report_.timeline.push_back(std::move(run));
    events_ += trace.size() + 1;
  }

 private:
  size_t index_of(const KernelInfo& kernel) {
    const auto key = std::tie(kernel.origins, kernel.op, kernel.kernel);
    if (const auto found = indices_.find(key); found != indices_.end()) return found->second;
    report_.nodes.push_back(name_kernel(kernel, sources_));
    return indices_[key] = report_.nodes.size() - 1;
  }

  const std::vector<SourceNode>& sources_;
  ProfileReport& report_;
  std::map<std::tuple<std::vector<uint32_t>, std::string, std::string>, size_t, std::less<>> indices_;
  size_t events_ = 0;
};

void turn_sums_into_means(ProfileReport& report) {
  const auto runs = static_cast<double>(report.runs);
  for (NodeProfile& node : report.nodes) {
    const Usage sum = node.usage;
    node.usage = {.calls = sum.calls / runs,
                  .seconds = sum.seconds / runs,
                  .share = report.kernel_seconds > 0 ? sum.seconds / report.kernel_seconds : 0,
                  .cost = {sum.cost.flops / runs, sum.cost.matrix_flops / runs, sum.cost.bytes / runs}};
  }
  report.run_seconds /= runs;
  report.kernel_seconds /= runs;
}

void sort_nodes(ProfileReport& report) {
  std::vector<size_t> order(report.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t i) { return report.nodes[i].usage.seconds; });
  std::vector<NodeProfile> sorted;
  std::vector<size_t> new_index(order.size());
  for (const size_t old_index : order) {
    new_index[old_index] = sorted.size();
    sorted.push_back(std::move(report.nodes[old_index]));
  }
  report.nodes = std::move(sorted);
  for (TimelineRun& run : report.timeline) {
    for (TimelineSpan& span : run.spans) span.node = new_index[span.node];
  }
}

std::vector<OperatorProfile> by_operator(const std::vector<NodeProfile>& nodes) {
  std::vector<OperatorProfile> operators;
  for (const NodeProfile& node : nodes) {
    auto found = std::ranges::find(operators, node.op, &OperatorProfile::op);
    if (found == operators.end()) found = operators.insert(found, {node.op});
    add(found->usage, node.usage);
  }
  std::ranges::sort(operators, std::greater(), [](const OperatorProfile& entry) { return entry.usage.seconds; });
  return operators;
}

}  // namespace

ProfileReport profile(const Workload& workload, const Schedule& schedule) {
  const LoadedWorkload loaded = load(workload);
  ProfileReport report{.setup = loaded.setup};
  Tally tally(loaded.session.source_nodes(), report);
  Trace trace;
  loaded.time_run(&trace);  // Makes the plan and sizes the trace, even with no warm-up.
  follow(schedule, loaded, [&] {
    trace.clear();
    const int64_t start_ns = now_ns();
    const double seconds = loaded.time_run(&trace);
    tally.add_run(trace, start_ns, now_ns());
    return seconds;
  });
  turn_sums_into_means(report);
  sort_nodes(report);
  report.operators = by_operator(report.nodes);
  return report;
}

}  // namespace strop
