// The profile of a black box as text and as JSON. docs/black-box.md lists the fields.

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "blackbox/black_box.h"

namespace strop {
namespace {

constexpr size_t kMostMembersShown = 4;

std::string percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

std::string members_of(const NodeProfile& group) {
  std::string text;
  for (size_t i = 0; i < std::min(group.fused.size(), kMostMembersShown); ++i)
    text += (i > 0 ? " " : "") + group.fused[i].op_type;
  if (group.fused.size() > kMostMembersShown)
    text += fmt::format(" and {} more", group.fused.size() - kMostMembersShown);
  return text;
}

double operator_error(const BlackBoxReport& report, const std::string& op) {
  double error = 0;
  for (size_t i = 0; i < report.groups.size(); ++i) {
    if (report.profile.nodes[i].op == op) error = std::hypot(error, report.groups[i].error_seconds);
  }
  return error;
}

std::string summary_of(const BlackBoxReport& report) {
  const ProfileReport& profile = report.profile;
  const std::string source = report.has_phases ? "" : "estimated from empty graphs";
  Table table("<><");
  table.add_row({"Input", format_seconds(report.input_seconds), source});
  table.add_row({"Run", format_seconds(profile.run_seconds),
                 fmt::format("± {}, of which any call takes {}", format_seconds(report.run_error_seconds),
                             format_seconds(report.call_seconds))});
  table.add_row({"Output", format_seconds(report.output_seconds), source});
  table.add_row({plural(report.groups.size(), "group"), format_seconds(profile.kernel_seconds),
                 fmt::format("with one call, {} of the run; alone, before the fit, {}", percent(report.coverage()),
                             percent(report.alone_seconds / profile.run_seconds))});
  return printable(fmt::format("{} {} as a black box: {} in {}.", profile.engine, profile.engine_version,
                               plural(report.compiles, "piece"), format_seconds(report.elapsed_seconds))) +
         "\n\n" + table.str();
}

}  // namespace

std::string_view name_of(GroupLimit limit) {
  constexpr std::string_view kNames[] = {"one-node", "fused", "too-close", "refused", "small", "budget"};
  return kNames[static_cast<size_t>(limit)];
}

std::string to_text(const BlackBoxReport& report, size_t top) {
  const ProfileReport& profile = report.profile;
  Table operators("<>>>>");
  operators.add_row({"Operator", "Time", "±", "Share", "Groups"});
  for (const auto& [op, usage] : profile.operators) {
    operators.add_row({op, format_seconds(usage.seconds), format_seconds(operator_error(report, op)),
                       percent(usage.share), fmt::format("{}", usage.calls)});
  }
  const size_t shown = top == 0 ? report.groups.size() : std::min(top, report.groups.size());
  Table groups("<>>>><<");
  groups.add_row({"Group", "Time", "±", "Share", "FLOP/s", "Nodes", "Not cut"});
  for (size_t i = 0; i < shown; ++i) {
    const NodeProfile& node = profile.nodes[i];
    const BlackBoxReport::Group& group = report.groups[i];
    groups.add_row({node.name, format_seconds(node.usage.seconds), format_seconds(group.error_seconds),
                    percent(node.usage.share), format_count(node.usage.flops_per_second()), members_of(node),
                    group.limit == GroupLimit::kOneNode ? "" : std::string(name_of(group.limit))});
  }
  std::string text = to_text(profile.setup) + summary_of(report) + "\n" + operators.str() + "\n" + groups.str();
  if (shown < report.groups.size())
    text += fmt::format("  and {} more (--top 0 lists all)\n", report.groups.size() - shown);
  for (const std::string& note : profile.notes) text += "\n" + printable(note) + "\n";
  return text;
}

std::string to_json(const BlackBoxReport& report) {
  Json json = parse_json(to_json(report.profile));
  for (Json& row : json["operators"]) row["error_seconds"] = operator_error(report, row["op"]);
  for (size_t i = 0; i < report.groups.size(); ++i) {
    const auto& [error_seconds, position, limit] = report.groups[i];
    json["nodes"][i].update({{"error_seconds", error_seconds}, {"position", position}, {"limit", name_of(limit)}});
  }
  json["black_box"] = {{"input_seconds", report.input_seconds},    {"output_seconds", report.output_seconds},
                       {"has_phases", report.has_phases},          {"run_error_seconds", report.run_error_seconds},
                       {"call_seconds", report.call_seconds},      {"coverage", report.coverage()},
                       {"alone_seconds", report.alone_seconds},    {"cut_seconds", report.cut_seconds},
                       {"cache_seconds", report.cache_seconds},    {"compiles", report.compiles},
                       {"elapsed_seconds", report.elapsed_seconds}};
  return dump(json);
}

}  // namespace strop
