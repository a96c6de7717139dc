#pragma once

#include "ops/operator.h"

namespace strop {

/// The `Reduce*` family, and GlobalAveragePool and GlobalMaxPool.
struct Reduce : Operator {
  enum class Kind { kSum, kMean, kMax, kMin, kProd, kL1, kL2, kSumSquare, kLogSum, kLogSumExp };

  Reduce(const Node& node, Kind reduce_kind);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  /// The reduced axes, sorted and not negative; empty if there are none. Throws `Unknown` if they are not known.
  Ints axes(Facts in) const;

  Kind kind;
  bool keep_dims;

 private:
  Ints axes_;
  bool spatial_;
  bool empty_means_none_;
};

/// Softmax, LogSoftmax and Hardmax.
struct Softmax : Operator {
  enum class Kind { kSoftmax, kLog, kHardmax };

  Softmax(const Node& node, Kind softmax_kind);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  Kind kind;
  int64_t axis;
  /// Before opset 13, all axes from `axis` on are normalised together.
  bool through_last_axis;
};

}  // namespace strop
