#pragma once

#include "ops/operator.h"

namespace strop {

struct MatMul : Operator {
  explicit MatMul(const Node& /*node*/) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;
};

/// The shape of `a @ b` by NumPy's rule. Fails where they provably do not fit.
Dims matmul_dims(const Dims& a, const Dims& b);
/// `a @ b` in the type of `a`, computed in double or int64. The shapes must fit.
Tensor matmul(const Tensor& a, const Tensor& b);

/// From opset 29, `a` may have any rank from 1, and `transpose_a` swaps its last two axes.
struct Gemm : Operator {
  explicit Gemm(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  float alpha;
  float beta;
  bool transpose_a;
  bool transpose_b;

 private:
  bool any_rank_;
};

/// `strop.ScaledAttention(q, kt, v, mask?)` is `softmax(q @ kt * scale + mask) @ v`, over the last axis.
///
/// All four are floats of one type. `q`, `kt` and `v` have rank 2 or more, and the leading axes of all four broadcast,
/// as do the last two of `mask`. The keys come transposed, as MatMul takes them, so that the formula holds however the
/// heads were arranged.
struct ScaledAttention : Operator {
  explicit ScaledAttention(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  /// The float attribute `scale`, 1 by default.
  float scale;
  /// The flag `nan_to_zero`: a row of weights that would be NaN, such as a fully masked one, is zero instead.
  bool nan_to_zero;
};

}  // namespace strop
