#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/version.h"

namespace strop {

using Json = nlohmann::ordered_json;

/// Raised when a field of any report is removed or changes its meaning.
inline constexpr int kReportVersion = 1;

/// The fields that every report starts with.
inline Json report_header(std::string_view command) {
  return {{"format", "strop." + std::string(command)}, {"version", kReportVersion}, {"strop_version", kVersion}};
}

/// A model's names need not be UTF-8, and bytes that are not are replaced.
inline std::string dump(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

/// Refuses nesting that would overflow the stack.
inline Json parse_json(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxNesting) fail("the JSON is nested too deeply");
    return true;
  });
}

/// The inverse of `name_of`.
inline DType dtype_named(const std::string& name) {
  for (int number = 0; number <= static_cast<int>(DType::kMap); ++number) {
    if (name_of(static_cast<DType>(number)) == name) return static_cast<DType>(number);
  }
  fail("'{}' is not an element type", name);
}

}  // namespace strop
