#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace strop {

using Ints = std::vector<int64_t>;
using Shape = Ints;

/// Fails on a negative size, or where the product of the sizes that are not zero overflows.
int64_t element_count(std::span<const int64_t> shape);
/// Row-major strides, in elements.
Ints dense_strides(std::span<const int64_t> shape);
/// Strides that read a tensor of `shape` and `strides` as if it were broadcast to `rank` axes.
Ints broadcast_strides(std::span<const int64_t> shape, std::span<const int64_t> strides, size_t rank);
/// Turns an axis that may count from the end into an index, and fails if it is out of range.
size_t resolve_axis(int64_t axis, size_t rank);
/// Steps `index` through `shape` in row-major order. Returns false when it wraps round to all zeros.
bool next_index(std::span<int64_t> index, std::span<const int64_t> shape);
/// The offset of the element at `index`.
int64_t offset_of(std::span<const int64_t> index, std::span<const int64_t> strides);

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/// Such as `[1, 3, 224, 224]`.
std::string to_string(std::span<const int64_t> shape);

}  // namespace strop
