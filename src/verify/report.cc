#include "verify/report.h"

#include <cmath>

#include "base/json.h"
#include "base/text.h"

namespace strop {
namespace {

std::string format_error(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

const OutputCheck* worst_output(const Verification& verification) {
  const auto rank = [](const OutputCheck& output) {
    return std::pair(output.verdict == Verdict::kDifferent, output.error);
  };
  const OutputCheck* worst = nullptr;
  for (const RunCheck& run : verification.runs) {
    for (const OutputCheck& output : run.outputs) {
      if (worst == nullptr || rank(output) > rank(*worst)) worst = &output;
    }
  }
  return worst;
}

std::string to_text(const RunCheck& run) {
  Table table("<>>><");
  table.add_row({"Output", "Error", "Allowed", "Noise", "Verdict"});
  for (const OutputCheck& output : run.outputs) {
    table.add_row({output.name, format_error(output.error), format_error(output.tolerance),
                   output.noise ? format_error(*output.noise) : "-",
                   fmt::format("{}{}{}", name_of(output.verdict), output.note.empty() ? "" : ": ", output.note)});
  }
  return fmt::format("{} inputs{}{}\n{}\n", run.generated ? "Generated" : "Given", run.assumed.empty() ? "" : " with ",
                     printable(describe(run.assumed)), table.str());
}

Json nodes_json(const std::vector<SourceNode>& nodes) {
  Json list = Json::array();
  for (const SourceNode& node : nodes) list.push_back({{"name", node.name}, {"op", node.op_type}});
  return list;
}

Json divergence_json(const Divergence& found) {
  return {{"kind", found.is_nan ? "nan" : "difference"},
          {"output", found.output},
          {"tensor", found.tensor},
          {"nodes", nodes_json(found.nodes)},
          {"group", nodes_json(found.group)},
          {"error", found.error},
          {"input_error", found.input_error},
          {"notes", found.notes}};
}

}  // namespace

std::string to_text(const Verification& verification) {
  std::string text;
  for (const RunCheck& run : verification.runs) text += to_text(run);
  if (verification.divergence) text += to_text(*verification.divergence);
  for (const std::string& note : verification.notes) text += fmt::format("Note: {}\n", printable_lines(note));
  return fmt::format("{}Verdict: {}\n", text, summarize(verification));
}

std::string summarize(const Verification& verification) {
  const std::string_view verdict = name_of(verification.verdict);
  const OutputCheck* worst = worst_output(verification);
  if (worst == nullptr) return std::string(verdict);
  if (std::isinf(worst->error)) return printable(fmt::format("{} at '{}': {}", verdict, worst->name, worst->note));
  return printable(fmt::format("{} in {}; the largest error is {} at '{}', where {} is allowed{}", verdict,
                               plural(verification.runs.size(), "run"), format_error(worst->error), worst->name,
                               format_error(worst->tolerance), worst->noise ? " after measuring the noise" : ""));
}

Json to_json_value(const Verification& verification) {
  Json runs = Json::array();
  for (const RunCheck& run : verification.runs) {
    Json sizes = Json::object(), outputs = Json::array();
    for (const auto& [name, size] : run.assumed) sizes[name] = size;
    for (const OutputCheck& output : run.outputs) {
      Json& entry = outputs.emplace_back();
      entry["name"] = output.name;
      entry["verdict"] = name_of(output.verdict);
      entry["error"] = output.error;  // An infinite one becomes null.
      entry["tolerance"] = output.tolerance;
      entry["noise"] = output.noise ? Json(*output.noise) : Json();
      entry["note"] = output.note;
    }
    Json& entry = runs.emplace_back();
    entry["assumed"] = std::move(sizes);
    entry["generated"] = run.generated;
    entry["outputs"] = std::move(outputs);
  }
  Json json;
  json["verdict"] = name_of(verification.verdict);
  json["runs"] = std::move(runs);
  json["notes"] = verification.notes;
  return json;
}

std::string to_json(const Verification& verification) {
  Json json = report_header("verify");
  json.update(to_json_value(verification));
  json["engine"] = verification.engine;
  json["divergence"] = verification.divergence ? divergence_json(*verification.divergence) : Json();
  return dump(json);
}

}  // namespace strop
