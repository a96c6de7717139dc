// The sums and orders that every kind of profile has.

#include <algorithm>
#include <map>
#include <numeric>

#include "measure/profile/parts.h"

namespace strop {
namespace {

constexpr std::string_view kCopyKernels[] = {"copy", "transpose", "pack", "convert", "on the device"};
// In other engines' profiles, and among Strop's reference kernels, only the operator tells.
constexpr std::string_view kCopyOperators[] = {"Transpose", "Concat",       "Reorder",       "ReorderInput",
                                               "Convert",   "MemcpyToHost", "ReorderOutput", "MemcpyFromHost"};

void sort_nodes(ProfileReport& report) {
  std::vector<size_t> order(report.nodes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return report.nodes[i].usage.seconds; });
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
  for (MemoryProfile::Step& step : report.memory.steps) step.node = new_index[step.node];
}

/// Returns the seconds that the shares are of.
double add_shares(std::vector<NodeProfile>& nodes) {
  double seconds = 0;
  for (const NodeProfile& node : nodes) seconds += node.usage.seconds;
  for (NodeProfile& node : nodes) node.usage.share = seconds > 0 ? node.usage.seconds / seconds : 0;
  return seconds;
}

}  // namespace

Usage& Usage::operator+=(const Usage& other) {
  calls += other.calls;
  seconds += other.seconds;
  share += other.share;
  cost += other.cost;
  return *this;
}

Usage Usage::operator/(double runs) const {
  return {calls / runs, seconds / runs, share, {cost.flops / runs, cost.matrix_flops / runs, cost.bytes / runs}};
}

bool NodeProfile::is_copy() const {
  return std::ranges::count(kCopyKernels, kernel) > 0 ||
         (usage.cost.flops == 0 && std::ranges::count(kCopyOperators, op) > 0);
}

double NodeProfile::input_bytes(bool constant) const {
  double total = 0;
  for (const NodeInput& input : inputs) {
    double bytes = bits_of(input.dtype) / 8.0;
    for (const int64_t size : input.shape) bytes *= static_cast<double>(size);
    if (input.is_constant == constant) total += bytes;
  }
  return total;
}

const MemoryProfile::Step& MemoryProfile::peak() const {
  return *std::ranges::max_element(steps, {}, &Step::live_bytes);
}

size_t MemoryProfile::arena_bytes() const {
  size_t end = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.offset) end = std::max(end, *buffer.offset + buffer.bytes);
  }
  return end;
}

void add_totals(ProfileReport& report) {
  const auto seconds_of = [](const auto& row) { return row.usage.seconds; };
  sort_nodes(report);
  report.kernel_seconds = add_shares(report.nodes);
  std::ranges::stable_sort(report.device_kernels, std::greater(), seconds_of);
  add_shares(report.device_kernels);

  std::map<std::string_view, Usage> by_type;
  for (const NodeProfile& node : report.nodes) by_type[node.op] += node.usage;
  report.operators.clear();
  for (const auto& [op, usage] : by_type) report.operators.push_back({std::string(op), usage});
  std::ranges::stable_sort(report.operators, std::greater(), seconds_of);
}

}  // namespace strop
