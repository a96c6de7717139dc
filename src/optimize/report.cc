#include <cmath>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "optimize/optimize.h"
#include "verify/report.h"

namespace strop {
namespace {

size_t count_of(const Census& census, const std::string& op) {
  const auto found = census.operators.find(op);
  return found != census.operators.end() ? found->second : 0;
}

std::string census_table(const Census& before, const Census& after) {
  std::set<std::string> operators;
  for (const Census* census : {&before, &after}) {
    for (const auto& [op, count] : census->operators) operators.insert(op);
  }
  Table table("<>>>");
  const auto add_row = [&](const std::string& name, size_t from, size_t to) {
    const auto change = static_cast<ptrdiff_t>(to - from);
    table.add_row({name, std::to_string(from), std::to_string(to), change == 0 ? "" : fmt::format("{:+}", change)});
  };
  table.add_row({"Operator", "Before", "After", "Change"});
  for (const std::string& op : operators) add_row(op, count_of(before, op), count_of(after, op));
  add_row("All nodes", before.nodes, after.nodes);
  table.add_row({"Size of weights", format_bytes(static_cast<double>(before.weight_bytes)),
                 format_bytes(static_cast<double>(after.weight_bytes))});
  return table.str();
}

std::string rule_table(const std::map<std::string, size_t>& rules) {
  if (rules.empty()) return "No rule applied.\n";
  Table table("<>");
  table.add_row({"Rule", "Times"});
  for (const auto& [rule, count] : rules) table.add_row({rule, std::to_string(count)});
  return table.str();
}

std::string check_text(const OptimizeReport& report) {
  if (!report.check) return "Check: off\n";
  std::string text = fmt::format("Check: {}\n", summarize(*report.check));
  const auto add = [&](const std::string& line) { text += fmt::format("  {}\n", printable_lines(line)); };
  for (const RunCheck& run : report.check->runs) {
    if (!run.assumed.empty()) add(fmt::format("ran with {}", printable(describe(run.assumed))));
  }
  for (const std::string& note : report.check->notes) add(note);
  if (report.regions) {
    add(fmt::format("checked one by one: {}", plural(report.regions->checked, "rewrite")));
    for (const auto& [rule, count] : report.regions->unchecked) {
      add(fmt::format("could not be checked alone: {} of {}", plural(count, "use"), rule));
    }
  }
  for (const auto& [rule, node, evidence] : report.left_out) {
    add(fmt::format("left out {} at {}, which gave: {}", rule, printable(node), evidence));
  }
  if (report.conversion_error) {
    add(std::isinf(*report.conversion_error)
            ? "the conversion makes an output NaN, infinite or of another shape"
            : fmt::format("the conversion then moved the outputs by {:.1e} of their scale", *report.conversion_error));
  }
  return text;
}

std::string alternatives_text(const std::vector<Alternative>& alternatives) {
  if (alternatives.empty()) return "The model has no other spelling to time.\n\n";
  Table table("<>><");
  table.add_row({"Alternative", "Without", "With"});
  for (const auto& [change, failure, without, with, kept] : alternatives) {
    const auto time = [](double seconds) { return seconds > 0 ? format_seconds(seconds) : ""; };
    table.add_row({change, time(without), time(with),
                   kept              ? "kept"
                   : failure.empty() ? "not clearly faster"
                                     : failure});
  }
  return table.str() + "\n";
}

Json census_json(const Census& census) {
  return {{"nodes", census.nodes}, {"weight_bytes", census.weight_bytes}, {"operators", census.operators}};
}

}  // namespace

std::string to_text(const OptimizeReport& report) {
  return fmt::format("{}\n{}\n{}{}{}", census_table(report.before, report.after), rule_table(report.rules),
                     report.alternatives ? alternatives_text(*report.alternatives) : "",
                     report.placement ? to_text(*report.placement) + "\n" : "", check_text(report));
}

std::string to_json(const OptimizeReport& report) {
  Json json = report_header("optimize");
  json["before"] = census_json(report.before);
  json["after"] = census_json(report.after);
  json["rules"] = report.rules;
  json["warnings"] = report.warnings;
  json["check"] = report.check ? to_json_value(*report.check) : Json();
  json["left_out"] = Json::array();
  for (const auto& [rule, node, evidence] : report.left_out) {
    json["left_out"].push_back({{"rule", rule}, {"node", node}, {"evidence", evidence}});
  }
  json["regions"] = nullptr;
  if (report.regions)
    json["regions"] = {{"checked", report.regions->checked}, {"unchecked", report.regions->unchecked}};
  json["conversion_error"] = report.conversion_error ? Json(*report.conversion_error) : Json();
  json["target"] = report.placement ? to_json_value(*report.placement) : Json();
  json["alternatives"] = report.alternatives ? Json::array() : Json();
  for (const auto& [change, failure, without, with, kept] : report.alternatives.value_or(std::vector<Alternative>())) {
    json["alternatives"].push_back({{"change", change},
                                    {"failure", failure.empty() ? Json() : Json(failure)},
                                    {"seconds_without", without > 0 ? Json(without) : Json()},
                                    {"seconds_with", with > 0 ? Json(with) : Json()},
                                    {"kept", kept}});
  }
  return dump(json);
}

}  // namespace strop
