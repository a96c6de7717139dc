#pragma once

#include "backends/cpu/planner.h"

namespace strop::cpu {

/// A block of elements of any size.
struct Block {
  std::byte* data;
  int64_t row_stride;
  int64_t column_stride;
};

void copy_block(const Kernels& kernels, size_t element_size, int64_t rows, int64_t columns, Block from, Block to);

/// Both views have one type and shape.
void emit_copy(Planner& planner, const View& from, const View& to);

/// `view` in another numeric type, converted as `Tensor::cast` does.
View converted(Planner& planner, const View& view, DType dtype);

/// Narrow integers as 32-bit words, each with neighbours along the last axis of `order`, which must fill whole words.
View as_words(Planner& planner, const View& x, const Ints& order);

/// `x` with `before` and `after` more elements on each axis, dense in `order`. The new elements are the scalar `fill`.
View padded(Planner& planner, const View& x, const Ints& before, const Ints& after, const View& fill,
            const Ints& order);

}  // namespace strop::cpu
