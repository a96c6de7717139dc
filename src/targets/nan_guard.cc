#include "targets/nan_guard.h"

#include <algorithm>
#include <cmath>

#include "rewrite/queries.h"

namespace strop {
namespace {

constexpr int kMaxDepth = 8;

/// Whether the value is finite, taking a matrix product to be.
bool is_finite(const Value* value, int depth = 0) {
  if (value->is_constant()) {
    // In float16, a mask of the lowest number overflows when a score is added to it.
    const double bound = value->fact.dtype == DType::kF16 ? 3e4 : INFINITY;
    return std::ranges::all_of(value->fact.value.to_doubles(), [&](double x) { return std::abs(x) < bound; });
  }
  const Node* node = value->producer();
  if (node == nullptr || !node->op || depth == kMaxDepth) return false;
  const auto input_is_finite = [&](size_t i) { return is_finite(node->input(i), depth + 1); };
  if (is_one_of(*node, {"Mul", "Div"})) {
    const double factor = std::abs(scalar_of(node->input(1)).value_or(NAN));
    return (node->is("Mul") ? factor <= 1 : factor >= 1) && input_is_finite(0);
  }
  if (node->is("Add")) return input_is_finite(0) && input_is_finite(1);
  if (node->is("Where")) return input_is_finite(1) && input_is_finite(2);
  if (is_one_of(*node, {"Expand", "Reshape", "Transpose", "Unsqueeze"})) return input_is_finite(0);
  return node->is("MatMul");
}

}  // namespace

Rule remove_nan_guard(const Target& target) {
  Var scores;
  Scalar zero;
  const Pattern weights = whole("Softmax", {scores}).shared();
  const Pattern is_nan = op("IsNaN", {weights});
  return Rule("lower-nan-guard", Level::kBasic, "Removes attention's guard against NaN where no row can be masked out")
      .match(op("Where", {is_nan, zero, weights}))
      .in_stage(Stage::kMerge)
      .require(
          "the target does not accelerate IsNaN",
          [=, &target](const Match& m) { return target.judge(m.node(is_nan)).placement != Placement::kAccelerated; })
      .require("no score can be infinite", [=](const Match& m) { return is_finite(m[scores]); })
      .replace([=](const Match& m, Patch& /*p*/) { return m[weights]; });
}

}  // namespace strop
