#include "base/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace strop {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"error", "warning", "info", "debug"};

LogLevel parse_level(std::string_view name) {
  for (size_t i = 0; i < kLevelNames.size(); ++i) {
    if (kLevelNames[i] == name) return static_cast<LogLevel>(i);
  }
  fail("unknown log level '{}': use error, warning, info or debug", name);
}

std::atomic<LogLevel>& current_level() {
  static std::atomic<LogLevel> level = [] {
    const char* name = std::getenv("STROP_LOG");
    return name != nullptr && *name != '\0' ? parse_level(name) : LogLevel::kWarning;
  }();
  return level;
}

}  // namespace

void set_log_level(std::string_view name) { current_level() = parse_level(name); }

bool log_enabled(LogLevel level) { return level <= current_level().load(std::memory_order_relaxed); }

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) {
  fmt::print(stderr, "strop: {}: {}\n", kLevelNames[static_cast<size_t>(level)],
             printable_lines(fmt::vformat(format, args)));
}

}  // namespace strop
