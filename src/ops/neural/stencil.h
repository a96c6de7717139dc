#pragma once

#include <span>
#include <vector>

#include "ops/sampling.h"

namespace strop {

/// The pixels and weights that interpolate an image, which is not empty, at one point.
class Stencil {
 public:
  using Mode = GridSample::Mode;
  using Padding = GridSample::Padding;

  Stencil(std::span<const int64_t> image, Mode mode, Padding padding, bool align_corners)
      : image_(image), mode_(mode), padding_(padding), align_corners_(align_corners) {}

  /// Fails unless `x` is a batch of images that can be interpolated.
  static void check_image(const Fact& x);

  /// `point` is in pixels, in the order of the axes.
  void move_to(std::span<const double> point);
  int64_t size() const { return std::ssize(taps_); }

  double sample(const double* pixels) const {
    double sum = 0;
    for (const Tap& tap : taps_) sum += tap.weight * pixels[tap.pixel];
    return sum;
  }

 private:
  struct Tap {
    int64_t pixel;
    double weight;
  };

  /// The pixel that stands for `index`, or -1 where the padding is zero.
  int64_t padded_index(int64_t index, int64_t size) const;

  std::span<const int64_t> image_;
  Mode mode_;
  Padding padding_;
  bool align_corners_;
  std::vector<Tap> taps_;
  std::vector<Tap> previous_;
};

}  // namespace strop
