#pragma once

#include "ops/operator.h"

// Operators that rank or accumulate each line along one axis, and keep that axis.

namespace strop {

/// The results are always sorted. NaN is the largest, and of equal elements the first comes first.
struct TopK : Operator {
  explicit TopK(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  int64_t axis;
  bool largest;

 private:
  static Dim count_of(const Fact& k);

  std::optional<int64_t> count_;
};

/// CumSum and CumProd.
struct Cumulative : Operator {
  Cumulative(const Node& node, bool is_product);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  bool multiplies;
  bool exclusive;
  bool reverse;

 private:
  template <typename T>
  void accumulate(std::span<T> line) const;
};

}  // namespace strop
