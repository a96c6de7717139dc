#pragma once

#include <array>

#include "backends/view.h"
#include "base/thread_pool.h"
#include "ops/window.h"

namespace strop::cpu {

inline constexpr size_t kMaxSpatialAxes = 3;

/// Finds the input pixel under each tap of a sliding window, for output pixels in row-major order, sample after sample.
class Patches {
 public:
  /// `x` is `[batch, channels, spatial...]`, with up to `kMaxSpatialAxes`.
  Patches(const View& x, const Window& window);

  int64_t taps() const { return std::ssize(taps_); }
  int64_t pixels() const { return pixels_; }

  /// The taps that are left without the first and last ones that only ever meet padding at those pixels. It looks at
  /// the outermost axis alone, and never leaves none.
  Share taps_in_use(Share pixels) const;

  /// Makes each tap into `count` taps that lie `pitch` apart within the pixel.
  void split_taps(int64_t count, int64_t pitch);

  /// Sets `table[t * pitch + p]` for those taps and pixels, counted from the first of each, to the pixel in `input`, or
  /// to `padding` where the tap lies outside.
  void locate(const float* input, const float* padding, Share pixels, Share taps, const float** table,
              int64_t pitch) const;

 private:
  using Point = std::array<int64_t, kMaxSpatialAxes>;
  struct Tap {
    Point position;
    int64_t offset;
  };

  // Missing axes come first, with a size of 1.
  Point input_{1, 1, 1};
  Point output_{1, 1, 1};
  Point steps_{};
  Point pads_{};
  Point input_strides_{};
  size_t outermost_;
  int64_t sample_stride_;
  int64_t pixels_;
  std::vector<Tap> taps_;
};

}  // namespace strop::cpu
