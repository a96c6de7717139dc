#pragma once

#include <string_view>
#include <vector>

#include "ops/window.h"

// What the operators with a sliding window share.

namespace strop {

/// No size, step or padding of a window is larger, so the product of two cannot overflow.
inline constexpr int64_t kMaxWindowSize = int64_t{1} << 30;

/// Fails unless `list` is empty or has `count` entries from `least` to `kMaxWindowSize`.
void check_window_list(const Ints& list, size_t count, int64_t least, std::string_view name);
/// Entry `i`, or `absent` if the list is empty.
inline int64_t entry_or(const Ints& list, size_t i, int64_t absent) { return list.empty() ? absent : list[i]; }
/// Fails on attributes that do not fit `rank` spatial axes, and returns the input positions that the window spans.
Ints window_spans(const WindowAttributes& attributes, const Ints& kernel_shape, size_t rank);

/// The axes after batch and channels.
template <typename T>
std::span<const T> spatial(const std::vector<T>& dims) {
  return std::span(dims).subspan(2);
}
Dims image_dims(const Dim& batch, const Dim& channels, const Dims& sizes);

/// `count` neighbouring window positions, from `position`, at which one tap lies inside the image. It starts at `pixel`
/// and moves by the last axis's stride.
struct TapRun {
  int64_t position;
  int64_t pixel;
  int64_t count;
};

/// The runs of the tap at index `tap`, for a window that takes `positions` over an `image`. Neither may be empty.
std::vector<TapRun> tap_runs(const Window& window, const Ints& tap, std::span<const int64_t> positions,
                             std::span<const int64_t> image);

/// Adds a value for each window position to the pixel under the tap.
void scatter_runs(const std::vector<TapRun>& runs, int64_t stride, const double* by_position, double* pixels);

/// The `i` from 0 up to `count` for which `start + i * step` lies from 0 up to `size`.
struct StepRange {
  StepRange(int64_t start, int64_t step, int64_t count, int64_t size);

  int64_t first;
  int64_t length;
};

/// Fails unless the attribute, which is 1 by default, is positive.
int64_t read_group_count(const Node& node, std::string_view name);
/// A convolution's output with nothing but the bias in it, which may be null.
std::vector<double> bias_over(const Shape& output, const Tensor* bias);
/// The number of weights for each entry of their first axis.
double filter_size(const Fact& weights);
/// The shape of a convolution's output. Fails on operands that provably do not fit. `bias` may be null.
Dims conv_dims(const WindowAttributes& attributes, int64_t groups, const Fact& x, const Fact& weights,
               const Fact* bias);

}  // namespace strop
