#pragma once

#include <cstddef>
#include <memory>

namespace strop {

/// Uninitialised memory, aligned for any vector, that counts against `memory_limit()`. Large blocks ask for huge pages.
std::shared_ptr<std::byte> allocate(size_t bytes);

/// Fails unless `count` more items of `size` bytes would fit the limit. Call it before growing a plain container to a
/// size that a model chose.
void check_memory(size_t count, size_t size);

/// The bytes that `allocate` has handed out and not got back.
size_t allocated_bytes();

}  // namespace strop
