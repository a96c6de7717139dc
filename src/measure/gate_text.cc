// The gate's verdict as text, Markdown and JUnit XML.

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "measure/bench.h"

namespace strop {
namespace {

using Rows = std::vector<std::vector<std::string>>;

std::string change(double ratio) { return fmt::format("{:+.1f}%", 100 * (ratio - 1)); }
std::string range(Bounds ratios) { return change(ratios.low) + " to " + change(ratios.high); }

std::string amount(const GateCheck& check, double value) {
  return check.in_bytes ? format_bytes(value) : format_seconds(value);
}

Rows check_rows(const GateReport& gate) {
  Rows rows = {{"Check", "Baseline", "Candidate", "Change", "Interval", "Verdict"}};
  for (const GateCheck& check : gate.checks) {
    rows.push_back({check.name, amount(check, check.baseline), amount(check, check.candidate), change(check.ratio()),
                    check.interval.low == check.interval.high ? "exact" : range(check.interval),
                    std::string(name_of(check.verdict))});
  }
  return rows;
}

Rows growth_rows(const char* title, const std::vector<Growth>& grown) {
  Rows rows = {{title, "Baseline", "Candidate", "Growth"}};
  for (const auto& [name, before, after] : grown) {
    rows.push_back(
        {name, before > 0 ? format_seconds(before) : "absent", format_seconds(after), format_seconds(after - before)});
  }
  return rows;
}

/// Every table that has a row, each after an empty line.
std::string tables(const GateReport& gate, std::string (*render)(const Rows&, std::string_view alignment)) {
  std::string text = "\n" + render(check_rows(gate), "<>>><<");
  if (!gate.operators.empty()) text += "\n" + render(growth_rows("Operator responsible", gate.operators), "<>>>");
  if (!gate.nodes.empty()) text += "\n" + render(growth_rows("Node responsible", gate.nodes), "<>>>");
  return text;
}

/// Sentences that hold none of the user's text.
std::string method(const GateReport& gate) {
  std::string text = fmt::format("The limit is {:+g}%. {} rounds, {}.", 100 * gate.max_regression, gate.rounds,
                                 gate.interleaved ? "interleaved" : "against a saved result");
  if (gate.drift) text += fmt::format(" The calibration workloads' times changed by {}.", range(*gate.drift));
  if (gate.verdict() == GateVerdict::kInconclusive) {
    text += gate.interleaved ? " The change is too near the limit for this noise: measure for longer."
                             : " Drift or noise hides the change: give the baseline as a model, or save it again.";
  }
  return text;
}

std::string plain_table(const Rows& rows, std::string_view alignment) {
  Table table(alignment);
  for (const auto& row : rows) table.add_row(row);
  return table.str("");
}

/// A code span, in which nothing is markup, a link or a mention.
std::string markdown_code(std::string_view text) {
  const std::string shown = printable(text);
  std::string fence = "`";
  while (shown.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0} {1} {0}", fence, shown);
}

/// The first column may hold the user's text.
std::string markdown_table(const Rows& rows, std::string_view alignment) {
  std::string text;
  for (const auto& row : rows) {
    const bool is_header = &row == &rows.front();
    text += "| ";
    for (const char c : is_header ? row[0] : markdown_code(row[0])) {
      // A bar ends a cell even inside a code span, and parsers differ on a backslash before an escaped one.
      text += c != '|' ? std::string(1, c) : text.back() == '\\' ? "x7c" : "\\|";
    }
    for (size_t i = 1; i < row.size(); ++i) text += " | " + row[i];
    text += " |\n";
    if (!is_header) continue;
    for (const char side : alignment) text += side == '>' ? "|--:" : "|---";
    text += "|\n";
  }
  return text;
}

/// `text` must be printable.
std::string xml_text(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    if (const std::string_view next = text.substr(i, 3); next == "\uFFFE" || next == "\uFFFF") {
      escaped += "\uFFFD";  // XML forbids these two.
      i += 2;
    } else if (std::string_view("&<>\"").find(text[i]) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(text[i]));
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

}  // namespace

std::string to_text(const GateReport& gate) {
  return fmt::format("Gate: {}, against {}\n{}\n{}", name_of(gate.verdict()), printable(gate.baseline), method(gate),
                     tables(gate, plain_table));
}

std::string to_markdown(const BenchReport& report) {
  if (!report.gate) return {};
  const GateReport& gate = *report.gate;
  std::string text = fmt::format("### Performance gate: {}\n\nThis is {} against {}. {}\n{}", name_of(gate.verdict()),
                                 markdown_code(report.setup.model), markdown_code(gate.baseline), method(gate),
                                 tables(gate, markdown_table));
  if (!report.warnings.empty()) text += "\nWarnings:\n\n";
  for (const Warning& warning : report.warnings) text += fmt::format("- {}\n", markdown_code(warning.message));
  return text;
}

std::string to_junit(const BenchReport& report) {
  if (!report.gate) return {};
  const GateReport& gate = *report.gate;
  std::string cases;
  for (const GateCheck& check : gate.checks) {
    cases +=
        fmt::format("    <testcase classname=\"{}\" name=\"{}\">", xml_text(printable(report.setup.model)), check.name);
    if (check.verdict != GateVerdict::kPass) {
      cases += fmt::format("<{0} message=\"{1}: {2} ({3})\">{4}</{0}>",
                           check.verdict == GateVerdict::kFail ? "failure" : "skipped", name_of(check.verdict),
                           change(check.ratio()), range(check.interval), xml_text(to_text(gate)));
    }
    cases += "</testcase>\n";
  }
  const auto count = [&](GateVerdict verdict) { return std::ranges::count(gate.checks, verdict, &GateCheck::verdict); };
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"strop bench\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\">\n"
      "{}  </testsuite>\n</testsuites>\n",
      gate.checks.size(), count(GateVerdict::kFail), count(GateVerdict::kInconclusive), cases);
}

}  // namespace strop
