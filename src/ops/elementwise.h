#pragma once

#include <utility>

#include "ops/operator.h"

namespace strop {

// clang-format off
enum class UnaryFn : uint8_t {
  kAbs, kNeg, kSign, kFloor, kCeil, kRound, kReciprocal, kSqrt, kExp, kExpm1, kLog, kLog1p, kErf,
  kSin, kCos, kTan, kAsin, kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh,
  kRelu, kLeakyRelu, kThresholdedRelu, kElu, kSelu, kCelu, kShrink, kSigmoid, kHardSigmoid, kHardSwish, kSwish, kMish,
  kSoftplus, kSoftsign, kGelu, kGeluTanh,
  kNot, kBitwiseNot, kIsNaN, kIsInf,
};

enum class BinaryFn : uint8_t {
  kAdd, kSub, kMul, kDiv, kPow, kMod, kFmod, kMin, kMax, kMean, kPRelu,
  kEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual,
  kAnd, kOr, kXor, kBitwiseAnd, kBitwiseOr, kBitwiseXor, kShiftLeft, kShiftRight,
};
// clang-format on

/// A function of each element.
struct Unary : Operator {
  Unary(const Node& node, UnaryFn function);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  UnaryFn fn;
  /// The function's attributes in alphabetical order, with defaults filled in, so Shrink has `bias`, then `lambd`.
  /// HardSwish has HardSigmoid's 1/6 and 1/2.
  float alpha = 0;
  float beta = 0;
};

/// A function of two broadcast operands. Sum, Min, Max and Mean take one or more, folded from the left.
struct Binary : Operator {
  Binary(const Node& node, BinaryFn function);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  BinaryFn fn;

 private:
  bool variadic_;
};

struct Clip : Operator {
  explicit Clip(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// The low and high bound, infinite where there is none. Throws `Unknown` unless they are constants.
  std::pair<double, double> bounds(Facts in) const;

 private:
  double low_;
  double high_;
};

struct Where : Operator {
  explicit Where(const Node& /*node*/) {}
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

/// Cast and CastLike.
struct Cast : Operator {
  explicit Cast(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// Undefined for CastLike, which takes the type of its second input.
  DType to = DType::kUndefined;
  bool saturate = true;
  /// For float8e8m0: 0 is up, 1 down and 2 nearest.
  int round_mode = 0;
};

}  // namespace strop
