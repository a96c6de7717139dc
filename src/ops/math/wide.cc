#include "ops/math/wide.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace strop {
namespace {

void repeat_element(const std::byte* element, size_t size, size_t count, std::byte* to) {
  std::memcpy(to, element, size);
  const size_t total = size * count;
  for (size_t done = size; done < total; done *= 2) std::memcpy(to + done, to, std::min(done, total - done));
}

}  // namespace

int64_t lowest_of(DType dtype) { return is_signed(dtype) ? INT64_MIN >> (64 - bits_of(dtype)) : 0; }

int64_t highest_of(DType dtype) {
  if (dtype == DType::kBool) return 1;
  return is_signed(dtype) ? ~lowest_of(dtype) : static_cast<int64_t>(UINT64_MAX >> (64 - bits_of(dtype)));
}

void for_each_block(int64_t size, const std::function<void(int64_t, int64_t)>& visit) {
  CancelPoller poller;
  for (int64_t offset = 0; offset < size; offset += kBlockSize) {
    visit(offset, std::min(kBlockSize, size - offset));
    poller.advance(kBlockSize);
  }
}

template <typename T>
void transform_blocks(const Tensor& x, Tensor& y, const std::function<void(std::span<T>)>& change) {
  T storage[kBlockSize];
  for_each_block(x.size(), [&](int64_t offset, int64_t count) {
    const std::span<T> block(storage, count);
    load(x, offset, block);
    change(block);
    store(block, y, offset);
  });
}

BroadcastReader::BroadcastReader(const Tensor& tensor, const Shape& shape)
    : dtype_(tensor.dtype()), element_size_(size_of(dtype_)), data_(tensor.bytes()) {
  const Ints strides = broadcast_strides(tensor.shape(), dense_strides(tensor.shape()), shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!outer_.empty() && strides_.back() == strides[axis] * shape[axis]) {
      outer_.back() *= shape[axis];
      strides_.back() = strides[axis];
    } else {
      outer_.push_back(shape[axis]);
      strides_.push_back(strides[axis]);
    }
  }
  if (outer_.empty()) return;
  run_ = outer_.back();
  run_repeats_ = strides_.back() == 0;
  outer_.pop_back();
  strides_.pop_back();
  index_.resize(outer_.size());
}

const std::byte* BroadcastReader::next(int64_t count) {
  if (!run_repeats_ && count <= run_ - in_run_) {
    const std::byte* in_place = data_ + (run_start_ + in_run_) * element_size_;
    in_run_ += count;
    return in_place;
  }
  scratch_.resize(count * element_size_);
  for (int64_t done = 0; done < count;) {
    if (in_run_ == run_) {
      next_index(index_, outer_);
      run_start_ = offset_of(index_, strides_);
      in_run_ = 0;
    }
    const int64_t part = std::min(count - done, run_ - in_run_);
    std::byte* to = scratch_.data() + done * element_size_;
    if (run_repeats_) {
      repeat_element(data_ + run_start_ * element_size_, element_size_, part, to);
    } else {
      std::memcpy(to, data_ + (run_start_ + in_run_) * element_size_, part * element_size_);
    }
    in_run_ += part;
    done += part;
  }
  return scratch_.data();
}

Lines::Lines(const Shape& shape, size_t first, size_t last)
    : outer(element_count(std::span(shape).first(first))),
      length(element_count(std::span(shape).subspan(first, last - first))),
      inner(element_count(std::span(shape).subspan(last))) {}

template <typename T>
void for_each_line(const Tensor& x, const Lines& lines, const std::function<void(int64_t, std::span<T>)>& visit) {
  if (lines.count() == 0) return;
  std::vector<T> slab = buffer<T>(lines.length * lines.inner);
  std::vector<T> line = buffer<T>(lines.inner == 1 ? 0 : lines.length);
  CancelPoller poller;
  for (int64_t outer = 0; outer < lines.outer; ++outer) {
    load<T>(x, outer * std::ssize(slab), slab);
    for (int64_t inner = 0; inner < lines.inner; ++inner) {
      for (size_t i = 0; i < line.size(); ++i) line[i] = slab[i * lines.inner + inner];
      visit(outer * lines.inner + inner, lines.inner == 1 ? slab : line);
      poller.advance(lines.length);
    }
  }
}

template <typename T>
void transform_lines(const Tensor& x, const Lines& lines, Tensor& y, const std::function<void(std::span<T>)>& change) {
  std::vector<T> slab = buffer<T>(lines.length * lines.inner);
  for_each_line<T>(x, lines, [&](int64_t line, std::span<T> values) {
    change(values);
    const int64_t inner = line % lines.inner;
    for (size_t i = 0; i < values.size(); ++i) slab[i * lines.inner + inner] = values[i];
    if (inner + 1 == lines.inner) store<T>(slab, y, line / lines.inner * std::ssize(slab));
  });
}

template <typename T>
void multiply_add(MatrixView<T> a, const T* b, T* c, int64_t m, int64_t k, int64_t n, CancelPoller& poller) {
  for (int64_t row = 0; row < m; ++row, c += n) {
    for (int64_t i = 0; i < k; ++i) {
      const T factor = a.data[row * a.row_stride + i * a.column_stride];
      const T* b_row = b + i * n;
      for (int64_t column = 0; column < n; ++column) c[column] = plus(c[column], times(factor, b_row[column]));
    }
    poller.advance(k * n);
  }
}

void softmax_in_place(std::span<double> scores) {
  double peak = -INFINITY;
  for (double score : scores) peak = std::max(peak, score);
  double sum = 0;
  for (double& score : scores) {
    score = std::exp(score - peak);
    sum += score;
  }
  for (double& score : scores) score /= sum;
}

double log_sum_exp(std::span<const double> values) {
  if (values.empty()) return -INFINITY;
  const auto peak = std::ranges::max_element(values, Less(DType::kF64));
  if (!std::isfinite(*peak)) return *peak;
  // The peak's own term is 1, and would absorb tiny ones.
  double others = 0;
  for (auto value = values.begin(); value != values.end(); ++value) {
    if (value != peak) others += std::exp(*value - *peak);
  }
  return *peak + std::log1p(others);
}

#define STROP_INSTANTIATE(T)                                                                                     \
  template void transform_blocks(const Tensor&, Tensor&, const std::function<void(std::span<T>)>&);              \
  template void for_each_line(const Tensor&, const Lines&, const std::function<void(int64_t, std::span<T>)>&);   \
  template void transform_lines(const Tensor&, const Lines&, Tensor&, const std::function<void(std::span<T>)>&); \
  template void multiply_add(MatrixView<T>, const T*, T*, int64_t, int64_t, int64_t, CancelPoller&);
STROP_INSTANTIATE(double)
STROP_INSTANTIATE(int64_t)
#undef STROP_INSTANTIATE

}  // namespace strop
