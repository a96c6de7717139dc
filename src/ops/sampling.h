#pragma once

#include "ops/operator.h"

namespace strop {

/// Resize and Upsample. Every mode is separable, so it is described one axis at a time.
struct Resize : Operator {
  /// Output position `i` is the sum over `t < width` of `weights[i * width + t]` times input position
  /// `indices[i * width + t]`. Indices are in range. An axis that is left alone has a width of 1 and indices 0, 1, ...
  struct AxisTaps {
    int64_t width = 1;
    Ints indices;
    std::vector<double> weights;
    /// The output positions that lie outside the crop, and take `extrapolation_value`.
    Ints outside;
  };

  explicit Resize(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// One table for each axis. The input's shape must be static, and the other inputs constants.
  std::vector<AxisTaps> taps(Facts in) const;

  float extrapolation_value;

 private:
  struct Settings;
  std::shared_ptr<const Settings> settings_;
};

struct GridSample : Operator {
  enum class Mode { kLinear, kNearest, kCubic };
  enum class Padding { kZeros, kBorder, kReflection };

  explicit GridSample(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  Mode mode;
  Padding padding;
  bool align_corners;
};

}  // namespace strop
