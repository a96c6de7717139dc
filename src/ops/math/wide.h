#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "base/cancel.h"
#include "base/convert.h"
#include "base/memory.h"
#include "base/tensor.h"

// What reference kernels share to compute in a wide type `T`, which is `double` or `int64_t`.

namespace strop {

/// How many elements an element-wise kernel widens at a time.
inline constexpr int64_t kBlockSize = 2048;

/// Zeros, if the memory limit allows.
template <typename T>
std::vector<T> buffer(int64_t count) {
  check_memory(count, sizeof(T));
  return std::vector<T>(count);
}

template <typename T>
void load(const Tensor& from, int64_t offset, std::span<T> to) {
  widen(from.dtype(), from.bytes() + offset * size_of(from.dtype()), to.size(), to.data());
}

template <typename T>
void store(std::span<T> from, Tensor& to, int64_t offset) {
  narrow(from.data(), from.size(), to.dtype(), to.mutable_bytes() + offset * size_of(to.dtype()));
}

template <typename T>
std::vector<T> widened(const Tensor& tensor) {
  std::vector<T> values = buffer<T>(tensor.size());
  load<T>(tensor, 0, values);
  return values;
}

// Arithmetic that wraps on integers, where C++ would leave overflow undefined.
inline int64_t plus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) + b); }
inline int64_t minus(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) - b); }
inline int64_t times(int64_t a, int64_t b) { return static_cast<int64_t>(static_cast<uint64_t>(a) * b); }
inline double plus(double a, double b) { return a + b; }
inline double times(double a, double b) { return a * b; }

/// Orders the wide values of one element type. A uint64 is held as its bits, and NaN comes after every number.
class Less {
 public:
  explicit Less(DType dtype) : flip_(dtype == DType::kU64 ? INT64_MIN : 0) {}
  bool operator()(int64_t a, int64_t b) const { return (a ^ flip_) < (b ^ flip_); }
  bool operator()(double a, double b) const { return a < b || (a == a && b != b); }

 private:
  int64_t flip_;
};

/// The extremes of an integer type or bool, as wide values.
int64_t lowest_of(DType dtype);
int64_t highest_of(DType dtype);

/// Calls `check_cancelled` about once in a million steps.
class CancelPoller {
 public:
  void advance(int64_t steps) {
    steps_ += steps + 1;
    if (steps_ < (1 << 20)) return;
    steps_ = 0;
    check_cancelled();
  }

 private:
  int64_t steps_ = 0;
};

/// Calls `visit(offset, count)` on consecutive blocks of `size` elements.
void for_each_block(int64_t size, const std::function<void(int64_t, int64_t)>& visit);

/// Fills `y` with the elements of `x`, after `change` has been at each block of them.
template <typename T>
void transform_blocks(const Tensor& x, Tensor& y, const std::function<void(std::span<T>)>& change);

/// Reads a tensor from front to back as if it were broadcast to a shape that is not empty.
class BroadcastReader {
 public:
  BroadcastReader(const Tensor& tensor, const Shape& shape);

  /// The next `count` elements, valid until the next call.
  const std::byte* next(int64_t count);
  template <typename T>
  void read(std::span<T> to) {
    widen(dtype_, next(to.size()), to.size(), to.data());
  }

 private:
  DType dtype_;
  size_t element_size_;
  const std::byte* data_;
  /// Axes that step alike are merged, and the last of them is kept apart as the run.
  Shape outer_;
  Ints strides_;
  int64_t run_ = 1;
  bool run_repeats_ = false;

  Ints index_;
  int64_t run_start_ = 0;
  int64_t in_run_ = 0;
  std::vector<std::byte> scratch_;
};

/// A shape seen as lines that run along the axes from `first` up to `last`.
struct Lines {
  Lines(const Shape& shape, size_t first, size_t last);
  /// Along one axis, which may count from the end.
  Lines(const Shape& shape, int64_t axis)
      : Lines(shape, resolve_axis(axis, shape.size()), resolve_axis(axis, shape.size()) + 1) {}

  int64_t count() const { return outer * inner; }
  /// The offset of a line's first element. The others follow at steps of `inner`.
  int64_t start(int64_t line) const { return line / inner * length * inner + line % inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// Calls `visit(line, values)` on each line of `x`.
template <typename T>
void for_each_line(const Tensor& x, const Lines& lines, const std::function<void(int64_t, std::span<T>)>& visit);

/// Fills `y` with the elements of `x`, after `change` has been at each line of them.
template <typename T>
void transform_lines(const Tensor& x, const Lines& lines, Tensor& y, const std::function<void(std::span<T>)>& change);

/// A matrix inside a buffer.
template <typename T>
struct MatrixView {
  const T* data;
  int64_t row_stride;
  int64_t column_stride = 1;
};

/// `c[m, n] += a[m, k] @ b[k, n]`, where `b` and `c` are dense.
template <typename T>
void multiply_add(MatrixView<T> a, const T* b, T* c, int64_t m, int64_t k, int64_t n, CancelPoller& poller);

/// Turns scores into weights that sum to 1.
void softmax_in_place(std::span<double> scores);
double log_sum_exp(std::span<const double> values);

}  // namespace strop
