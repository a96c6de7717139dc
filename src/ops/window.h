#pragma once

#include "ops/operator.h"

namespace strop {

/// A sliding window with every default and automatic padding resolved. Each list has one entry for each spatial axis.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads_begin;
  Ints pads_end;
  Shape output;
};

/// The attributes that convolutions and pools share, as the node gives them: a list may be empty.
struct WindowAttributes {
  enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

  explicit WindowAttributes(const Node& node);

  /// The output's spatial sizes. Fails on attributes that do not fit the input.
  Dims output_dims(std::span<const Dim> input, const Ints& kernel_shape) const;
  Window resolve(std::span<const int64_t> input, const Ints& kernel_shape) const;

  Ints kernel;
  Ints strides;
  Ints dilations;
  /// All the beginnings, then all the ends.
  Ints pads;
  AutoPad auto_pad;
  bool ceil_mode;
};

struct Conv : Operator {
  explicit Conv(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  Window window(const Shape& x, const Shape& weights) const;

  WindowAttributes attributes;
  int64_t groups;
};

struct ConvTranspose : Operator {
  explicit ConvTranspose(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  /// Input position `i` and tap `k` add to output position `i * stride + k * dilation - pads_begin`, if there is one.
  Window window(const Shape& x, const Shape& weights) const;

  WindowAttributes attributes;
  int64_t groups;
  Ints output_padding;
  Ints output_shape;
};

/// MaxPool, AveragePool and LpPool. The global pools are reductions.
struct Pool : Operator {
  enum class Kind { kMax, kAverage, kLp };

  Pool(const Node& node, Kind pool_kind);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  Window window(const Shape& x) const;

  Kind kind;
  WindowAttributes attributes;
  /// Whether taps in the stated padding count in an average's divisor. Those that ceil mode adds never do.
  bool count_padding = false;
  bool column_major_indices = false;
  double p = 2;
};

}  // namespace strop
