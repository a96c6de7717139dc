#include <algorithm>
#include <charconv>

#include "base/json.h"
#include "base/text.h"
#include "split/split.h"

namespace strop {

size_t parse_bytes(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1}, {"b", 1}, {"kb", 1e3}, {"mb", 1e6}, {"gb", 1e9}, {"kib", 1024}, {"mib", 1 << 20}, {"gib", 1 << 30}};
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit(end, text.data() + text.size());
  std::erase(unit, ' ');
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto* found = std::ranges::find(kUnits, unit, [](const auto& entry) { return entry.first; });
  const double bytes = error == std::errc() && found != std::end(kUnits) ? number * found->second : 0;
  if (!(bytes >= 1 && bytes < 1e18)) fail("'{}' is not a size, such as 4096, 200MB or 1.5GiB", text);
  return static_cast<size_t>(bytes);
}

std::string to_text(const SplitReport& report) {
  const auto bytes = [](size_t count) { return format_bytes(static_cast<double>(count)); };
  Table table("<>>><<");
  table.add_row({"Piece", "Nodes", "Weights", "Memory", "Gives", report.pieces.front().side.empty() ? "" : "Side"});
  for (const PieceSummary& piece : report.pieces) {
    const size_t count = piece.outputs.size();
    const std::string gives =
        count > 1 ? fmt::format("{} and {} more", piece.outputs[0], count - 1) : piece.outputs.at(0);
    table.add_row({piece.file, std::to_string(piece.nodes), bytes(piece.weight_bytes), bytes(piece.memory_bytes), gives,
                   piece.side});
  }
  return table.str("") + fmt::format("\nMemory is an estimate{}.\n",
                                     report.assumed.empty() ? "" : ", for " + printable(describe(report.assumed)));
}

std::string to_json(const SplitReport& report) {
  Json json = report_header("split");
  json.update({{"inputs", report.inputs},
               {"outputs", report.outputs},
               {"memory_limit", report.memory_limit > 0 ? Json(report.memory_limit) : Json()},
               {"assumed", Json::object()},
               {"warnings", report.warnings},
               {"pieces", Json::array()}});
  for (const auto& [name, size] : report.assumed) json["assumed"][name] = size;
  for (const PieceSummary& piece : report.pieces) {
    json["pieces"].push_back({{"file", piece.file},
                              {"side", piece.side.empty() ? Json() : Json(piece.side)},
                              {"nodes", piece.nodes},
                              {"weight_bytes", piece.weight_bytes},
                              {"memory_bytes", piece.memory_bytes},
                              {"inputs", piece.inputs},
                              {"outputs", piece.outputs}});
  }
  return dump(json);
}

}  // namespace strop
