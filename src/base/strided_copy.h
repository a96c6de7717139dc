#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace strop {

/// Copies `shape` elements of `element_size` bytes. Strides are in elements, and may be zero or negative.
void strided_copy(std::span<const int64_t> shape, size_t element_size, const std::byte* from,
                  std::span<const int64_t> from_strides, std::byte* to, std::span<const int64_t> to_strides);

}  // namespace strop
