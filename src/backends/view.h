#pragma once

#include <optional>

#include "base/dtype.h"
#include "base/shape.h"

namespace strop {

/// A place in one of a plan's buffers.
struct Address {
  uint32_t buffer = 0;
  int64_t bytes = 0;
};

/// Where a value's elements lie. A layout is nothing but strides: channels-last is a view whose axis 1 has stride 1.
/// So transposes, slices, broadcasts and most reshapes move no data.
struct View {
  size_t rank() const { return shape.size(); }
  int64_t size() const { return element_count(shape); }
  Address address() const { return {buffer, offset * static_cast<int64_t>(size_of(dtype))}; }

  /// The axes from outermost to innermost in memory.
  Ints order() const;
  /// Whether the elements fill their memory without gaps, in that order of axes.
  bool is_dense(std::span<const int64_t> axes) const;
  /// Whether some element stands for several.
  bool is_broadcast() const;
  /// Whether every element lies at the same offset from its view's start in both.
  bool has_layout_of(const View& other) const;
  /// The distance between rows, if the last axis of `axes` is contiguous and the others together step evenly.
  std::optional<int64_t> row_stride(std::span<const int64_t> axes) const;

  View permuted(std::span<const int64_t> permutation) const;
  View broadcast_to(const Shape& target) const;
  View sliced(size_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  /// Absent where the new shape needs a copy.
  std::optional<View> reshaped(const Shape& target) const;
  /// The order nearest to the present one in which a dense copy can be reshaped to `target`.
  Ints order_for_reshape(const Shape& target) const;

  uint32_t buffer = 0;
  int64_t offset = 0;
  DType dtype = DType::kF32;
  Shape shape;
  Ints strides;
};

Ints row_major(size_t rank);
Ints channels_last(size_t rank);
/// `order` with the axes of `inner` moved to its end, in their own order.
Ints with_innermost(Ints order, const Ints& inner);
Ints strides_in_order(const Shape& shape, std::span<const int64_t> order);

/// The stride between rows of `channels` that puts a dense `layout`'s elements at their places in `to`.
std::optional<int64_t> row_stride_into(const View& layout, int64_t channels, const View& to);

/// The offset of each element of the first `rank` axes, in row-major order.
Ints leading_offsets(const View& view, size_t rank);

}  // namespace strop
