#pragma once

#include <fmt/core.h>

#include <string_view>

namespace strop {

enum class LogLevel { kError, kWarning, kInfo, kDebug };

/// Takes `error`, `warning`, `info` or `debug`. The default is `STROP_LOG`, or else `warning`.
void set_log_level(std::string_view name);
bool log_enabled(LogLevel level);
void write_log(LogLevel level, fmt::string_view format, fmt::format_args args);

/// Writes one line to standard error.
template <typename... Args>
void log(LogLevel level, fmt::format_string<const Args&...> format, const Args&... args) {
  if (log_enabled(level)) write_log(level, format, fmt::make_format_args(args...));
}

}  // namespace strop
