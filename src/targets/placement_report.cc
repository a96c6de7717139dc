#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "targets/placement.h"

namespace strop {
namespace {

constexpr size_t kRowsShown = 20;
constexpr Placement kPlacements[] = {Placement::kAccelerated, Placement::kFallback, Placement::kRejected};

double share_of_flops(const PlacementReport& report, Placement placement) {
  double total = 0;
  for (const Share& share : report.shares) total += share.flops;
  return total > 0 ? report.share(placement).flops / total : 0;
}

size_t copied_bytes(const PlacementReport& report) {
  size_t bytes = 0;
  for (const Copy& copy : report.copies) bytes += copy.bytes;
  return bytes;
}

std::string and_more(size_t count) {
  return count > kRowsShown ? fmt::format("  and {} more\n", count - kRowsShown) : "";
}

std::string shares_text(const PlacementReport& report) {
  Table table("<>>>");
  table.add_row({"Placement", "Nodes", "FLOPs", "Share"});
  for (const Placement placement : kPlacements) {
    const Share& share = report.share(placement);
    table.add_row({std::string(name_of(placement)), std::to_string(share.nodes), format_count(share.flops),
                   fmt::format("{:.2f}%", 100 * share_of_flops(report, placement))});
  }
  return table.str();
}

std::string misses_text(const std::vector<Miss>& misses) {
  std::string text;
  for (const Miss& miss : std::span(misses).first(std::min(misses.size(), kRowsShown))) {
    text += fmt::format("  {} {}: {}, {}'{}'\n    {}\n", name_of(miss.ruling.placement), printable(miss.op),
                        plural(miss.nodes.size(), "node"), miss.nodes.size() > 1 ? "such as " : "",
                        printable(miss.nodes.front()), printable(miss.ruling.reason));
    if (!miss.remedy.empty()) text += fmt::format("    strop optimize --target can rewrite it, by {}\n", miss.remedy);
  }
  return text.empty() ? text : "\n" + text + and_more(misses.size());
}

std::string copies_text(const PlacementReport& report) {
  if (report.copies.empty()) return "\nNo tensor is copied between the accelerator and the host.\n";
  std::vector<Copy> copies = report.copies;
  std::ranges::stable_sort(copies, std::greater(), &Copy::bytes);
  Table table("><<");
  for (const Copy& copy : std::span(copies).first(std::min(copies.size(), kRowsShown))) {
    table.add_row({copy.bytes > 0 ? format_bytes(static_cast<double>(copy.bytes)) : "?",
                   copy.to_host ? "to the host" : "to the accelerator", copy.tensor});
  }
  return fmt::format("\nThe model runs in {}, and each run copies {}, {} in all:\n{}{}", plural(report.pieces, "piece"),
                     plural(copies.size(), "tensor"), format_bytes(static_cast<double>(copied_bytes(report))),
                     table.str(), and_more(copies.size()));
}

}  // namespace

std::string to_text(const PlacementReport& report) {
  std::string text =
      fmt::format("Target {} {} the model.\n", printable(report.target), report.is_accepted() ? "takes" : "refuses");
  for (const std::string& problem : report.problems) text += fmt::format("  {}\n", printable(problem));
  if (!report.assumed.empty()) text += fmt::format("  Placed with {}.\n", printable(describe(report.assumed)));
  text += "\n" + shares_text(report) + misses_text(report.misses) + copies_text(report);
  if (!report.sources.empty() || !report.notes.empty()) text += "\n";
  for (const std::string& source : report.sources) text += fmt::format("Source: {}\n", printable(source));
  for (const std::string& note : report.notes) text += fmt::format("Note: {}\n", printable(note));
  return text;
}

Json to_json_value(const PlacementReport& report) {
  Json json = {{"name", report.target},       {"sources", report.sources},
               {"notes", report.notes},       {"accepted", report.is_accepted()},
               {"problems", report.problems}, {"assumed", Json::object()}};
  for (const auto& [name, size] : report.assumed) json["assumed"][name] = size;
  for (const Placement placement : kPlacements) {
    const Share& share = report.share(placement);
    json[std::string(name_of(placement))] = {
        {"nodes", share.nodes}, {"flops", share.flops}, {"share", share_of_flops(report, placement)}};
  }
  json["misses"] = Json::array();
  for (const Miss& miss : report.misses) {
    json["misses"].push_back({{"op", miss.op},
                              {"placement", name_of(miss.ruling.placement)},
                              {"reason", miss.ruling.reason},
                              {"nodes", miss.nodes},
                              {"flops", miss.flops},
                              {"remedy", miss.remedy.empty() ? Json() : Json(miss.remedy)}});
  }
  json["copies"] = Json::array();
  for (const auto& [tensor, to_host, bytes] : report.copies) {
    json["copies"].push_back({{"tensor", tensor}, {"to", to_host ? "host" : "accelerator"}, {"bytes", bytes}});
  }
  json["copied_bytes"] = copied_bytes(report);
  json["pieces"] = report.pieces;
  return json;
}

}  // namespace strop
