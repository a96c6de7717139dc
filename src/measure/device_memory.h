#pragma once

#include "base/text.h"
#include "session/session.h"

#include <fmt/format.h>

namespace strop {

/// Absent for a session that has held nothing on a GPU.
inline std::optional<DeviceMemoryUse> memory_on_gpu(const Session& session) {
  const DeviceMemoryUse use = session.device_memory();
  return use.peak > 0 ? std::optional(use) : std::nullopt;
}

inline std::string to_text(const DeviceMemoryUse& use) {
  const auto bytes = [](size_t count) { return format_bytes(static_cast<double>(count)); };
  return fmt::format("{} of weights, {} of arenas, {} at the peak", bytes(use.weights), bytes(use.arenas),
                     bytes(use.peak));
}

}  // namespace strop
