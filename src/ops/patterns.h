#pragma once

#include "ops/operator.h"

// Operators that make a tensor, or mask one, in a pattern.

namespace strop {

struct ConstantOfShape : Operator {
  explicit ConstantOfShape(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  Tensor value;
};

struct NumberRange : Operator {
  explicit NumberRange(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

 private:
  static int64_t float_count(double start, double limit, double delta);
  template <typename Wide>
  static void count_up(Wide start, Wide delta, Tensor& y);
};

struct EyeLike : Operator {
  explicit EyeLike(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t diagonal;
  DType dtype = DType::kUndefined;
};

struct OneHot : Operator {
  explicit OneHot(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t axis;
};

struct AffineGrid : Operator {
  explicit AffineGrid(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  bool align_corners;

 private:
  double unit_coordinate(int64_t i, int64_t size) const;
};

struct Trilu : Operator {
  explicit Trilu(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  bool upper;
};

struct CenterCropPad : Operator {
  explicit CenterCropPad(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  Ints axes;
};

/// Unless it is `random`, it gives its input and a mask of ones.
struct Dropout : Operator {
  explicit Dropout(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

 private:
  void train(const Call& call) const;

  bool mask_is_bool_;
  std::optional<uint32_t> seed_;
};

}  // namespace strop
