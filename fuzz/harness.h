#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/limits.h"
#include "base/log.h"
#include "io/onnx.h"

// A finding is a sanitizer's report, a hang, a failed `require`, or any exception but `Error` and `Cancelled`.

namespace strop::fuzz {

/// Small, so that whatever fits is quick to compute.
inline constexpr size_t kMemoryLimit = 4 << 20;

inline std::string_view begin_case(const uint8_t* data, size_t size) {
  set_memory_limit(kMemoryLimit);
  set_log_level("error");
  return {reinterpret_cast<const char*>(data), size};
}

inline void require(bool holds, std::string_view what) {
  if (holds) return;
  log(LogLevel::kError, "expected that {}", what);
  std::abort();
}

inline std::optional<Model> try_parse(std::string_view bytes) {
  try {
    return parse_model(bytes, nullptr);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace strop::fuzz
