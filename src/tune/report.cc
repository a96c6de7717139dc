#include "quantize/report.h"

#include "base/text.h"
#include "measure/json.h"
#include "tune/tune.h"

namespace strop {
namespace {

constexpr size_t kListedHotSpots = 5;

std::string error_text(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

/// The median, or the mean of very few runs.
double seconds_of(const EngineResult& rival) {
  return rival.latency.percentiles[0].seconds.value_or(rival.latency.mean);
}

std::string stage_table(const TuneReport& report) {
  Table table("<>>>>><");
  table.add_row({"Stage", "Nodes", "Weights", "Latency", "Speed", "Error", ""});
  const auto speed = [&](double seconds) { return fmt::format("{:.2f}x", report.stages[0].seconds / seconds); };
  for (const TuneStage& stage : report.stages) {
    table.add_row({stage.name, std::to_string(stage.nodes), format_bytes(static_cast<double>(stage.weight_bytes)),
                   format_seconds(stage.seconds), speed(stage.seconds), error_text(stage.error), stage.detail});
  }
  for (const EngineResult& rival : report.rivals) {
    if (!rival.failure.empty()) {
      table.add_row({rival.choice.label(), "", "", "", "", "", "failed: " + rival.failure});
      continue;
    }
    table.add_row({rival.choice.label(), "", "", format_seconds(seconds_of(rival)), speed(seconds_of(rival)),
                   error_text(rival.difference.error), "the original, in f32"});
  }
  return table.str("");
}

std::string offer_table(const TuneReport& report) {
  Table table(">>><");
  table.add_row({"--max-error", "Speed over exact", "Error", "Layers"});
  for (const Offer& offer : report.offers) {
    const CurvePoint& point = report.curve[offer.point];
    table.add_row({fmt::format("{:.0e}", offer.max_error),
                   fmt::format("{:.2f}x", report.curve[0].seconds / point.seconds), error_text(point.score.error),
                   point.label});
  }
  return "What each budget would buy\n" + table.str();
}

std::string hot_spot_table(const TuneReport& report) {
  Table table("<<>>");
  for (const NodeProfile& node : std::span(report.hot_spots).first(std::min(report.hot_spots.size(), kListedHotSpots)))
    table.add_row(
        {node.name, node.op, format_seconds(node.usage.seconds), fmt::format("{:.1f}%", 100 * node.usage.share)});
  return "Where the time still goes\n" + table.str();
}

Json rival_json(const EngineResult& rival) {
  if (!rival.failure.empty()) return {{"engine", rival.choice.label()}, {"failure", rival.failure}};
  return {{"engine", rival.choice.label()},
          {"version", rival.info.version},
          {"seconds", seconds_of(rival)},
          {"error", rival.difference.error}};
}

}  // namespace

std::string to_text(const TuneReport& report) {
  Table facts("<<");
  facts.add_row({"Samples", fmt::format("{} to calibrate, {} to search, {} held out", report.calibration_samples,
                                        report.search_samples, report.score.samples)});
  facts.add_row({"Held out", summarize(report.score)});
  facts.add_row({"Budget", report.budget.empty() ? "none, so the model stays exact"
                                                 : report.budget + (report.failure.empty() ? ": met" : ": not met")});
  for (const std::string& note : report.notes) facts.add_row({"Note", note});
  if (!report.failure.empty()) return facts.str("");
  facts.add_row({"Model", report.model_path});
  facts.add_row({"Recipe", report.recipe_path});
  return fmt::format("{}\n{}\n{}\n{}", stage_table(report), offer_table(report), hot_spot_table(report), facts.str(""));
}

std::string to_json(const TuneReport& report) {
  const auto stage = [](const TuneStage& s) -> Json {
    return {{"name", s.name},       {"detail", s.detail}, {"nodes", s.nodes}, {"weight_bytes", s.weight_bytes},
            {"seconds", s.seconds}, {"error", s.error}};
  };
  const auto point = [](const CurvePoint& p) -> Json {
    return {{"label", p.label},
            {"seconds", p.seconds},
            {"error", p.score.error},
            {"agreement", or_null(p.score.agreement)},
            {"chosen", p.is_chosen}};
  };
  const auto offer = [](const Offer& o) -> Json { return {{"max_error", o.max_error}, {"point", o.point}}; };
  const auto threads = [](const std::pair<int, double>& t) -> Json {
    return {{"threads", t.first}, {"seconds", t.second}};
  };
  const auto layer = [](const LayerPrecision& l) -> Json {
    return {{"name", l.name}, {"op", l.op}, {"precision", l.precision}};
  };
  const auto hot_spot = [](const NodeProfile& n) -> Json {
    return {
        {"name", n.name}, {"op", n.op}, {"kernel", n.kernel}, {"seconds", n.usage.seconds}, {"share", n.usage.share}};
  };
  Json json = header("tune", report.setup);
  json.update({{"budget", report.budget},
               {"failure", report.failure.empty() ? Json() : Json(report.failure)},
               {"stages", array_of(report.stages, stage)},
               {"curve", array_of(report.curve, point)},
               {"offers", array_of(report.offers, offer)},
               {"thread_trials", array_of(report.thread_trials, threads)},
               {"layers", array_of(report.layers, layer)},
               {"calibration_samples", report.calibration_samples},
               {"search_samples", report.search_samples},
               {"held_out", to_json_value(report.score)},
               {"hot_spots", array_of(report.hot_spots, hot_spot)},
               {"rivals", array_of(report.rivals, rival_json)},
               {"notes", report.notes},
               {"model_path", report.model_path},
               {"recipe_path", report.recipe_path},
               {"page_path", report.page_path},
               {"seconds", report.seconds}});
  return dump(json);
}

}  // namespace strop
