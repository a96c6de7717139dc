#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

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

}  // namespace strop
