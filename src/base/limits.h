#pragma once

#include <cstddef>

namespace strop {

inline constexpr size_t kMaxRank = 32;
/// How deep subgraphs, function calls and sequence types may nest.
inline constexpr int kMaxNesting = 64;

/// The bytes that all tensors and arenas of this process may hold together: `STROP_MAX_MEMORY_MB`, or else the
/// container's or the machine's memory.
size_t memory_limit();
void set_memory_limit(size_t bytes);

/// The cores that this process may use, given its affinity mask and its container's CPU quota.
int available_cores();

}  // namespace strop
