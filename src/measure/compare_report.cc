// A comparison as text and as JSON. docs/compare.md lists the fields.

#include <fmt/format.h>

#include "base/text.h"
#include "measure/compare.h"
#include "measure/json.h"

namespace strop {
namespace {

std::string_view name_of(Aim aim) { return kAimNames[static_cast<size_t>(aim)]; }

std::string percentile_text(const Percentile& percentile) {
  return percentile.seconds ? format_seconds(*percentile.seconds) : "-";
}

std::vector<std::string> row_of(const EngineResult& engine) {
  if (!engine.failure.empty()) return {engine.choice.label(), "failed"};
  return {engine.choice.label(),
          engine.info.version.substr(0, engine.info.version.find_first_of("-+")),
          percentile_text(engine.latency.percentiles.front()),
          percentile_text(engine.latency.percentiles.back()),
          format_count(engine.runs_per_second),
          format_bytes(static_cast<double>(engine.added_bytes())),
          format_seconds(engine.info.first_result_seconds),
          engine.difference.error == 0 ? "0" : fmt::format("{:.1e}", engine.difference.error)};
}

std::string notes_of(const EngineResult& engine, double max_error) {
  std::vector<std::string> notes = engine.info.notes;
  if (!engine.difference.cause.empty()) notes.push_back(engine.difference.cause);
  if (engine.streams > 1) notes.push_back(fmt::format("its throughput is that of {} processes", engine.streams));
  if (!engine.failure.empty()) {
    notes.push_back(engine.failure);
  } else if (!engine.accurate) {
    notes.push_back(fmt::format("its error passes {:g} (--max-error), so it is not recommended", max_error));
  }
  std::string text;
  for (const std::string& note : notes) text += printable(engine.choice.label()) + ": " + printable_lines(note) + "\n";
  return text;
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json engine_json(const EngineResult& engine) {
  Json json{{"engine", engine.choice.label()}, {"failure", text_or_null(engine.failure)}};
  if (!engine.failure.empty()) return json;
  Json latency{{"mean", engine.latency.mean}, {"min", engine.latency.min}, {"max", engine.latency.max}};
  for (const Percentile& percentile : engine.latency.percentiles)
    latency["p" + std::to_string(percentile.percent)] = or_null(percentile.seconds);
  json.update({{"version", engine.info.version},
               {"device", engine.info.device},
               {"threads", engine.info.threads},
               {"notes", engine.info.notes},
               {"runs", engine.latency.runs},
               {"latency_seconds", latency},
               {"turn_seconds", engine.turn_seconds},
               {"runs_per_second", engine.runs_per_second},
               {"streams", engine.streams},
               {"memory_bytes", engine.added_bytes()},
               {"peak_resident_bytes", engine.memory.peak},
               {"start_seconds", engine.info.start_seconds},
               {"load_seconds", engine.info.load_seconds},
               {"first_result_seconds", engine.info.first_result_seconds},
               {"error", engine.difference.error},  // An infinite one becomes null.
               {"error_note", engine.difference.cause},
               {"accurate", engine.accurate}});
  return json;
}

}  // namespace

std::string to_text(const CompareReport& report) {
  Table table("<<>>>>>>");
  table.add_row({"Engine", "Version", "P50", "P99", "Runs/s", "Memory", "First result", "Error"});
  std::string notes;
  bool lacks_p99 = false;
  for (const EngineResult& engine : report.engines) {
    table.add_row(row_of(engine));
    notes += notes_of(engine, report.max_error);
    lacks_p99 |= engine.failure.empty() && !engine.latency.percentiles.back().seconds;
  }
  if (lacks_p99) notes += fmt::format("A P99 needs {} runs (--runs, --seconds).\n", samples_needed(99));
  if (!report.reference.empty()) notes += fmt::format("Errors are against {}.\n", printable(report.reference));

  const auto [engine, reason, tied_with] = recommend(report.engines, report.aim);
  std::string verdict = engine.empty() ? fmt::format("No recommendation: {}.", reason)
                                       : fmt::format("For {}, use {}: {}.", name_of(report.aim), engine, reason);
  if (!tied_with.empty()) verdict += fmt::format(" It is too close to tell from {}.", fmt::join(tied_with, ", "));
  return fmt::format("{}{}\n{}\n{}\n", to_text(report.setup), table.str(""), notes, printable(verdict));
}

std::string to_json(const CompareReport& report) {
  Json best, engines = Json::array();
  for (const std::string_view aim : kAimNames)
    best[std::string(aim)] = text_or_null(recommend(report.engines, parse_aim(aim)).engine);
  for (const EngineResult& engine : report.engines) engines.push_back(engine_json(engine));
  const auto [engine, reason, tied_with] = recommend(report.engines, report.aim);
  Json json = header("compare", report.setup);
  json.update({{"aim", name_of(report.aim)},
               {"max_error", report.max_error},
               {"reference", text_or_null(report.reference)},
               {"recommendation", {{"engine", text_or_null(engine)}, {"reason", reason}, {"tied_with", tied_with}}},
               {"best", best},
               {"engines", engines}});
  return dump(json);
}

}  // namespace strop
