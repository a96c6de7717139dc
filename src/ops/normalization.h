#pragma once

#include "ops/operator.h"

namespace strop {

/// LayerNormalization, and without the mean RMSNormalization, over all axes from `axis` on. The inputs are `x`, a
/// scale and an optional bias, both of which broadcast to `x`.
struct LayerNorm : Operator {
  LayerNorm(const Node& node, bool is_centred);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// False for RMSNormalization.
  bool centred;
  int64_t axis;
  float epsilon;
  DType statistics_dtype;
};

/// InstanceNormalization and GroupNormalization. The inputs are `x`, a scale and a bias.
struct GroupNorm : Operator {
  explicit GroupNorm(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// 0 stands for one group for each channel.
  int64_t groups;
  float epsilon;
  /// In opset 18 to 20, GroupNormalization has one scale and bias for each group, not for each channel.
  bool affine_by_group;
};

/// The inputs are `x`, then scale, bias, mean and variance.
struct BatchNorm : Operator {
  explicit BatchNorm(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  float epsilon;
  float momentum;
  bool training;

 private:
  /// Before opset 9, `spatial = 0` lets the four have the shape of a whole sample.
  bool by_element_;
};

}  // namespace strop
