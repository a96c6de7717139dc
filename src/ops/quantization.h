#pragma once

#include "ops/operator.h"
#include "ops/window.h"

namespace strop {

/// Which scale and zero point each element takes. The tensor is seen as `[outer, length, inner]` round the axis.
struct ScaleLayout {
  enum class Kind { kTensor, kAxis, kBlocked };

  int64_t index(int64_t o, int64_t position, int64_t i) const {
    if (kind != Kind::kBlocked) return position;
    return (o * ceil_div(length, block_size) + position / block_size) * inner + i;
  }

  /// With one scale for the whole tensor, `outer` and `length` are 1.
  Kind kind = Kind::kTensor;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t block_size = 1;
};

/// What QuantizeLinear and DequantizeLinear share. The inputs are `x`, a scale and an optional zero point with as many
/// elements as the scale. A scale of one element serves the whole tensor, whatever its rank and the attributes.
struct LinearQuantization : Operator {
  explicit LinearQuantization(const Node& node);

  ScaleLayout layout(const Shape& x, const Shape& scale) const;

  int64_t axis;
  /// 0 unless quantisation is by blocks.
  int64_t block_size;
  /// Undefined where the node leaves it to the inputs.
  DType output_dtype;

 protected:
  void check_parameters(Facts in) const;
};

/// `saturate(round(x / scale) + zero_point)`, rounding ties to even. NaN gives an integer type's lowest value.
struct QuantizeLinear : LinearQuantization {
  explicit QuantizeLinear(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  bool saturate;
  /// The type of the division. Where it is undefined, that is the type that `x` and the scale share, or else f32.
  DType precision;
};

/// `float(x - zero_point) * scale` in f32, then rounded to the output's type.
struct DequantizeLinear : LinearQuantization {
  explicit DequantizeLinear(const Node& node) : LinearQuantization(node) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

/// f32 to uint8 over the range of the data. The outputs are the codes, the scale and the zero point.
struct DynamicQuantizeLinear : Operator {
  struct Parameters {
    float scale;
    uint8_t zero_point;
  };

  explicit DynamicQuantizeLinear(const Node& /*node*/) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// For data between `low` and `high`, a range that need not hold zero.
  static Parameters parameters(float low, float high);
};

/// `(a - a_zero_point) @ (b - b_zero_point)` from int8 or uint8 to int32, which wraps. Each zero point is optional. It
/// has one element, or one for each row of `a` (`[M]` or `[..., M, 1]`) or column of `b` (`[N]` or `[..., 1, N]`).
struct MatMulInteger : Operator {
  explicit MatMulInteger(const Node& /*node*/) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;
};

/// `strop.Lookup(codes, table)` replaces each byte with the one at that position among the table's 256. Both are int8
/// or uint8, and a byte counts as unsigned.
struct Lookup : Operator {
  explicit Lookup(const Node& /*node*/) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

/// `strop.CodedMatMul(x, codes, scales, zero_points)` is `x @ w`, where each column of `w` is blocks of
/// `(code - zero_point) * scale`. The codes are uint8 `[N, K * bits / 8]`, the first in the low bits. The scales, of
/// the type of `x`, and the uint8 zero points are `[N, K / block_size]`.
struct CodedMatMul : Operator {
  explicit CodedMatMul(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  /// Whether the operator takes such blocks of a depth.
  static bool takes(int64_t bits, int64_t block_size, int64_t depth) {
    return (bits == 4 || bits == 8) && block_size > 0 && block_size <= 256 && block_size % 8 == 0 &&
           depth % block_size == 0;
  }

  int64_t bits;
  int64_t block_size;
};

/// The convolution of `x - x_zero_point`, padded with zeros, with `w - w_zero_point`, from int8 or uint8 to int32. Both
/// zero points are optional and have one element, except that the weights' may have one for each output channel.
struct ConvInteger : Operator {
  explicit ConvInteger(const Node& node) : conv(node) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  /// The same convolution over floats, which has the window and the groups.
  Conv conv;
};

}  // namespace strop
