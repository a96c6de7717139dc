// A profile as text for a terminal.

#include "base/text.h"
#include "measure/device_memory.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "measure/profile.h"
#include "measure/text.h"

namespace strop {
namespace {

// Past these, a list is cut short; the JSON has all of it.
constexpr size_t kFusedTypesShown = 4;
constexpr size_t kBuffersShown = 5;

std::string bytes_text(size_t bytes) { return format_bytes(static_cast<double>(bytes)); }
std::string byte_rate(double per_second) { return per_second > 0 ? format_bytes(per_second) + "/s" : ""; }

template <typename Row>
std::span<const Row> first(const std::vector<Row>& rows, size_t top) {
  return std::span(rows).first(top == 0 ? rows.size() : std::min(top, rows.size()));
}

std::string more(size_t rows, size_t top) {
  return top > 0 && rows > top ? fmt::format("and {} more (--top 0 lists all)\n", rows - top) : "";
}

/// Such as `Add x2, Relu`.
std::string fused_text(const std::vector<SourceNode>& fused) {
  std::vector<std::string> types;
  for (const SourceNode& node : fused) {
    if (std::ranges::count(types, node.op_type) == 0) types.push_back(node.op_type);
  }
  if (types.size() > kFusedTypesShown) return plural(fused.size(), "node");
  for (std::string& type : types) {
    if (const auto count = std::ranges::count(fused, type, &SourceNode::op_type); count > 1)
      type += fmt::format(" x{}", count);
  }
  return fmt::format("{}", fmt::join(types, ", "));
}

/// The first row is the header. A column with nothing under it is left out, since not every profile has FLOPs or
/// shapes.
std::string sparse_table(std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  std::string kept_alignment;
  std::vector<std::vector<std::string>> kept(rows.size());
  for (size_t column = 0; column < alignment.size(); ++column) {
    if (std::all_of(rows.begin() + 1, rows.end(), [&](const auto& row) { return row[column].empty(); })) continue;
    kept_alignment += alignment[column];
    for (size_t row = 0; row < rows.size(); ++row) kept[row].push_back(rows[row][column]);
  }
  Table table(kept_alignment);
  for (std::vector<std::string>& row : kept) table.add_row(std::move(row));
  return rows.size() > 1 ? "\n" + table.str("") : "";
}

std::string summary_text(const ProfileReport& report) {
  Table table("<<");
  table.add_row({"A run", fmt::format("{}, {} of it in kernels (mean of {})", format_seconds(report.run_seconds),
                                      percent(report.run_seconds > 0 ? report.kernel_seconds / report.run_seconds : 0),
                                      plural(report.runs, "run"))});
  if (report.overhead) table.add_row({"Overhead", fmt::format("{:+.1f}% from profiling", 100 * *report.overhead)});
  if (const auto& roofline = report.roofline) {
    table.add_row({"Roofline",
                   fmt::format("{}; {} from memory, {} from cache", format_count(roofline->flops_per_second, "FLOP/s"),
                               byte_rate(roofline->bytes_per_second), byte_rate(roofline->cache_bytes_per_second))});
  }
  if (const MemoryProfile& memory = report.memory; !memory.steps.empty()) {
    table.add_row(
        {"Buffers", fmt::format("{} at the peak, in {}; the arena has {}", bytes_text(memory.peak().live_bytes),
                                report.nodes[memory.peak().node].name, bytes_text(memory.arena_bytes()))});
  }
  if (report.device_memory) table.add_row({"GPU memory", to_text(*report.device_memory)});
  for (const std::string& note : report.notes) table.add_row({"Note", note});
  return table.str("");
}

std::string operators_text(const ProfileReport& report) {
  std::vector<std::vector<std::string>> rows{{"Operator", "Time", "Share", "FLOP/s", "Bytes/s", "Calls"}};
  for (const auto& [op, usage] : report.operators) {
    rows.push_back({op, format_seconds(usage.seconds), percent(usage.share), rate(usage.flops_per_second()),
                    rate(usage.bytes_per_second()), fmt::format("{:g}", usage.calls)});
  }
  return sparse_table("<>>>>>", rows);
}

/// Such as `84% compute`.
std::string roof_text(const Usage& usage, const std::optional<Roofline>& roofline) {
  if (!roofline || usage.cost.bytes == 0 || usage.seconds == 0) return "";
  return fmt::format("{:.0f}% {:7}", 100 * roofline->least_seconds(usage.cost) / usage.seconds,
                     roofline->is_compute_bound(usage.cost) ? "compute" : "memory");
}

std::string nodes_text(const std::string& title, const std::vector<NodeProfile>& nodes,
                       const std::optional<Roofline>& roofline, size_t top) {
  std::vector<std::vector<std::string>> rows{
      {title, "Time", "Share", "FLOP/s", "Bytes/s", "Of the roof", "Operator", "Kernel", "Output", "Fused"}};
  bool has_winograd = false;
  for (const NodeProfile& node : first(nodes, top)) {
    const Usage& usage = node.usage;
    rows.push_back({node.name, format_seconds(usage.seconds), percent(usage.share), rate(usage.flops_per_second()),
                    rate(usage.bytes_per_second()), roof_text(usage, roofline), node.op, node.kernel,
                    node.output_shape ? to_string(*node.output_shape) : "", fused_text(node.fused)});
    has_winograd |= node.kernel.starts_with("winograd-");
  }
  return sparse_table("<>>>>><<<<", rows) + more(nodes.size(), top) +
         (has_winograd ? "Winograd kernels do fewer multiplications than their FLOPs say, and may pass the roof.\n"
                       : "");
}

std::string buffers_text(const ProfileReport& report, size_t top) {
  const MemoryProfile& memory = report.memory;
  std::vector<std::vector<std::string>> rows{{"Buffer of", "Size", "Steps", "Needed until"}};
  const auto name_at = [&](size_t step) { return report.nodes[memory.steps[step].node].name; };
  for (const auto& [bytes, from, to, offset] : first(memory.buffers, std::min(top, kBuffersShown))) {
    rows.push_back(
        {name_at(from), bytes_text(bytes), fmt::format("{} to {}", from, to), offset ? name_at(to) : "(a result)"});
  }
  return sparse_table("<>><", rows);
}

std::string findings_text(const std::vector<Finding>& findings) {
  std::string text;
  for (const Finding& finding : findings) {
    text += fmt::format("\n{}: {}\n", finding.kind, printable(finding.message));
    if (!finding.nodes.empty()) text += printable(fmt::format("  Where: {}", fmt::join(finding.nodes, ", "))) + "\n";
    text += fmt::format("  Next:  {}\n", finding.next_step);
  }
  return text;
}

std::vector<std::string> change_row(const TimeChange& change) {
  const auto time = [](const std::optional<double>& seconds) { return seconds ? format_seconds(*seconds) : "-"; };
  const double growth = change.growth(), before = change.baseline_seconds.value_or(0);
  return {change.name, time(change.baseline_seconds), time(change.seconds),
          (growth < 0 ? "-" : "+") + format_seconds(std::abs(growth)),
          !change.seconds            ? "gone"
          : !change.baseline_seconds ? "new"
          : before > 0               ? fmt::format("{:+.1f}%", 100 * growth / before)
                                     : ""};
}

std::string changes_text(const std::string& title, const std::vector<TimeChange>& changes, size_t top) {
  std::vector<std::vector<std::string>> rows{{title, "Baseline", "Now", "Change", ""}};
  for (const TimeChange& change : first(changes, top)) rows.push_back(change_row(change));
  return sparse_table("<>>>>", rows) + more(changes.size(), top);
}

std::string heading(const ProfileReport& report) {
  if (report.engine == "trace") return fmt::format("Trace  {}\n", printable(report.setup.model));
  return to_text(report.setup) +
         (report.engine == "strop"
              ? ""
              : printable(fmt::format("Profiled by {} {}, in its own names.", report.engine, report.engine_version)) +
                    "\n");
}

}  // namespace

std::string to_text(const ProfileReport& report, size_t top) {
  const std::string start = heading(report) + summary_text(report);
  if (const auto& difference = report.difference) {
    const TimeChange run{printable(difference->baseline), difference->baseline_run_seconds, report.run_seconds};
    return start + changes_text("A run, against", {run}, 0) + changes_text("Operator", difference->operators, 0) +
           changes_text("Node", difference->nodes, top);
  }
  return start + operators_text(report) + nodes_text("Node", report.nodes, report.roofline, top) +
         nodes_text("Device kernel", report.device_kernels, {}, top) + buffers_text(report, top) +
         findings_text(report.findings);
}

}  // namespace strop
