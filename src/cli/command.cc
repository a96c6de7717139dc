#include "cli/command.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/log.h"

namespace strop::cli {
namespace {

template <typename T>
Setter into_number(T& target, T minimum, std::string_view kind) {
  return [&target, minimum, kind](const std::string& text) {
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, target);
    if (error != std::errc() || stop != end || !std::isfinite(target)) fail("expected {}, but got '{}'", kind, text);
    if (target < minimum) fail("expected {} or more, but got {}", minimum, text);
  };
}

}  // namespace

Setter into(std::string& target) {
  return [&target](const std::string& text) { target = text; };
}

Setter into(std::vector<std::string>& target) {
  return [&target](const std::string& text) { target.push_back(text); };
}

Setter into(int& target, int minimum) { return into_number(target, minimum, "a whole number"); }
Setter into(uint64_t& target, uint64_t minimum) { return into_number(target, minimum, "a whole number"); }
Setter into(double& target, double minimum) { return into_number(target, minimum, "a number"); }

Command::Command(std::string name, std::string summary, std::vector<std::string> examples)
    : name_(std::move(name)), summary_(std::move(summary)), examples_(std::move(examples)) {
  option("--log-level", "LEVEL", "error, warning, info or debug [STROP_LOG, or warning]", set_log_level);
  suggest({"error", "warning", "info", "debug"});
}

Command::~Command() = default;

void Command::required(std::string name, std::string help, Setter set) {
  arguments_.push_back({Argument::Kind::kRequired, std::move(name), {}, std::move(help), std::move(set)});
}

void Command::option(std::string name, std::string placeholder, std::string help, Setter set) {
  arguments_.push_back(
      {Argument::Kind::kOptional, std::move(name), std::move(placeholder), std::move(help), std::move(set)});
}

void Command::repeated(std::string name, std::string placeholder, std::string help, Setter set) {
  arguments_.push_back(
      {Argument::Kind::kRepeated, std::move(name), std::move(placeholder), std::move(help), std::move(set)});
}

void Command::flag(std::string name, std::string help, bool& target, bool value) {
  const Setter set = [&target, value](const std::string&) { target = value; };
  arguments_.push_back({Argument::Kind::kFlag, std::move(name), {}, std::move(help), set});
}

void Command::suggest(std::vector<std::string> values) {
  suggest_from([values = std::move(values)] { return values; });
}

void Command::suggest_from(std::function<std::vector<std::string>()> list) {
  arguments_.back().suggestions = std::move(list);
}

}  // namespace strop::cli
