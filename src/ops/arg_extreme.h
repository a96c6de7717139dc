#pragma once

#include "ops/operator.h"

namespace strop {

/// ArgMax and ArgMin. NaN is the largest, and of equal elements the first is chosen unless `prefer_last`.
struct ArgExtreme : Operator {
  ArgExtreme(const Node& node, bool finds_largest);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  bool largest;
  int64_t axis;
  bool keep_dims;
  bool prefer_last;
};

}  // namespace strop
