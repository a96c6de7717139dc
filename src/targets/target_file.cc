#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "targets/target.h"

namespace strop {
namespace {

constexpr std::string_view kFormatKey = "strop-target";
constexpr std::string_view kKeys[] = {"extends",  "name",        "source",   "note",     "opsets", "shapes",
                                      "unlisted", "accelerated", "fallback", "rejected", "limit"};
constexpr int kFormatVersion = 1;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
/// Lists that are pasted from a web page or a PDF have them.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::string_view kBlanks = " \t";

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::vector<std::string> words_of(std::string_view text, std::string_view separators = " \t,") {
  std::vector<std::string> words;
  for (size_t start = 0, end = 0; (start = text.find_first_not_of(separators, end)) != std::string_view::npos;) {
    end = std::min(text.find_first_of(separators, start), text.size());
    words.emplace_back(text.substr(start, end - start));
  }
  return words;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

int parse_count(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 1) {
    fail("'{}' is not a positive whole number", text);
  }
  return number;
}

std::optional<Placement> placement_named(std::string_view word) {
  for (const Placement placement : {Placement::kAccelerated, Placement::kFallback, Placement::kRejected}) {
    if (lower_case(word) == name_of(placement)) return placement;
  }
  return std::nullopt;
}

/// `key: value`, with the indented lines after it.
struct Statement {
  size_t line;
  std::string text;
};

std::vector<Statement> statements_of(std::string_view text) {
  std::vector<Statement> statements;
  size_t margin = 0;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    std::string_view line = text.substr(start, end - start);
    start = end + (text.substr(end).starts_with("\r\n") ? 2 : 1);
    line = line.substr(0, line.find('#'));
    const size_t indent = line.find_first_not_of(kBlanks);
    if (indent == std::string_view::npos) continue;
    if (statements.empty()) margin = indent;
    if (indent > margin) {
      // Otherwise a stray indent would make a whole statement part of a note.
      const std::string key = lower_case(trimmed(line).substr(0, trimmed(line).find_first_of(" \t:")));
      if (std::ranges::count(kKeys, key) > 0 && line.find(':') != std::string_view::npos) {
        fail("line {}: '{}' is indented, which would make it part of the line before", number, key);
      }
      statements.back().text += fmt::format(" {}", trimmed(line));
    } else {
      statements.push_back({number, std::string(trimmed(line))});
    }
  }
  return statements;
}

class Reader {
 public:
  explicit Reader(std::string name) { target_ = {.name = std::move(name), .unlisted = Placement::kRejected}; }

  void read(std::string_view statement) {
    const size_t colon = statement.find(':');
    std::vector<std::string> head = words_of(statement.substr(0, colon));
    const std::string key = head.empty() || colon == std::string_view::npos ? "" : lower_case(head[0]);
    if (++count_ == 1 && key != kFormatKey) fail("a target file starts with '{}: {}'", kFormatKey, kFormatVersion);
    if (key.empty()) fail("'{}' is not 'key: value', nor indented to carry on the line before", statement);
    head.erase(head.begin());
    const std::string_view value = trimmed(statement.substr(colon + 1));
    if (key == "limit") return read_limit(std::move(head), value);
    if (!head.empty()) fail("a colon is needed after '{}'", key);
    if (const std::optional<Placement> placement = placement_named(key)) return read_list(*placement, value);
    if (value.empty()) fail("'{}' has no value", key);
    if (key == "source" || key == "note") {
      (key == "source" ? target_.sources : target_.notes).emplace_back(value);
    } else {
      read_setting(key, value);
    }
  }

  Target finish() {
    if (count_ == 0) fail("the file is empty, but must start with '{}: {}'", kFormatKey, kFormatVersion);
    return std::move(target_);
  }

 private:
  void read_setting(const std::string& key, std::string_view value) {
    if (!settings_.insert(key).second) fail("'{}' is given twice", key);
    if (key == kFormatKey) {
      if (parse_count(value) != kFormatVersion) {
        fail("the file has version {} of the format, and this Strop reads version {}", value, kFormatVersion);
      }
    } else if (key == "extends") {
      if (count_ != 2) fail("'extends' must come straight after '{}'", kFormatKey);
      std::string name = std::move(target_.name);
      target_ = parse_target(shipped_target_text(value), {});
      target_.name = std::move(name);
    } else if (key == "name") {
      target_.name = value;
    } else if (key == "opsets") {
      read_opsets(value);
    } else if (key == "shapes") {
      target_.needs_static_shapes = lower_case(value) == "static";
      if (!target_.needs_static_shapes && lower_case(value) != "dynamic") {
        fail("shapes are static or dynamic, not '{}'", value);
      }
    } else if (key == "unlisted") {
      const std::optional<Placement> placement = placement_named(value);
      if (!placement) fail("'{}' is not accelerated, fallback or rejected", value);
      target_.unlisted = *placement;
    } else {
      fail("'{}' is not one of {}", key, fmt::format("{}", fmt::join(kKeys, ", ")));
    }
  }

  void read_opsets(std::string_view value) {
    const std::vector<std::string> words = words_of(value, kBlanks);
    if (words.size() != 1 && (words.size() != 3 || lower_case(words[1]) != "to")) {
      fail("opsets are written like '11' or '11 to 19', not '{}'", value);
    }
    target_.lowest_opset = parse_count(words.front());
    target_.highest_opset = parse_count(words.back());
    if (target_.lowest_opset > target_.highest_opset) fail("the lower opset comes first");
  }

  void read_list(Placement placement, std::string_view value) {
    for (const std::string& name : words_of(value)) {
      check_operator_name(name);
      if (!listed_.insert(name).second && target_.operators[name] != placement) {
        fail("{} is already listed as {}", name, name_of(target_.operators[name]));
      }
      target_.operators[name] = placement;
    }
  }

  void read_limit(std::vector<std::string> operators, std::string_view value) {
    for (const std::string& name : operators) check_operator_name(name);
    const std::vector<std::string> words = words_of(value, kBlanks);
    const bool has_outcome = words.size() > 2 && lower_case(words[words.size() - 2]) == "else";
    const std::optional<Placement> otherwise = has_outcome ? placement_named(words.back()) : std::nullopt;
    if (!otherwise || otherwise == Placement::kAccelerated)
      fail("a limit ends with 'else fallback' or 'else rejected'");
    const Condition condition(trimmed(value.substr(0, lower_case(value).rfind("else"))));
    target_.limits.push_back({std::move(operators), condition, *otherwise});
  }

  Target target_;
  size_t count_ = 0;
  std::set<std::string> settings_;
  std::set<std::string> listed_;
};

}  // namespace

Target parse_target(std::string_view text, std::string name) {
  if (text.find('\0') != std::string_view::npos) fail("a target file is UTF-8 text, and this is binary or UTF-16");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string plain(text);
  for (size_t at = 0; (at = plain.find(kNoBreakSpace, at)) != std::string::npos;) plain.replace(at, 2, " ");
  Reader reader(std::move(name));
  for (const auto& [line, statement] : statements_of(plain)) {
    try {
      reader.read(statement);
    } catch (const Error& error) {
      fail("line {}: {}", line, error.what());
    }
  }
  return reader.finish();
}

}  // namespace strop
