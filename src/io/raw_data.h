#pragma once

#include <functional>

#include "base/tensor.h"
#include "io/files.h"

namespace strop {

// Elements as files hold them: little-endian, and types under 8 bits packed from the low bit up.

size_t raw_size(DType dtype, int64_t count);
/// A view of `bytes` where the layout allows, and otherwise a copy. Fails unless the size is exactly right.
Tensor read_raw(DType dtype, Shape shape, const SharedBytes& bytes);
void write_raw(const Tensor& tensor, const std::function<void(std::string_view)>& sink);

/// The number of elements in a shape that a file states. Fails past the limit on rank, and on overflow.
int64_t checked_element_count(const Shape& shape);

}  // namespace strop
