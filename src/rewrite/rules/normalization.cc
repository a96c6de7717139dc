// Layer and RMS normalisation, spelled out. The rules here leave a gain of 1, into which `fold-scale-and-shift` then
// folds whatever gain and bias follow.

#include <algorithm>

#include "ops/infer.h"
#include "ops/reduction.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

Pattern mean_of(const Pattern& x) {
  return op("ReduceMean", {x, Optional(Pattern::Kind::kConstant)})
      .knowing({"axes", "keepdims", "noop_with_empty_axes"});
}

/// The axes that a mean is over, if it keeps them; otherwise none.
Ints kept_axes(const Node& mean) {
  const Reduce& reduce = *mean.as<Reduce>();
  return reduce.keep_dims ? reduce.axes(input_facts(mean)) : Ints();
}

/// `x / sqrt(mean(x * x) + epsilon)`, perhaps with a gain among its factors.
struct UnitScale {
  explicit UnitScale(const Pattern& x)
      : mean_square(mean_of(x * x)),
        deviation(op("Sqrt", {mean_square + epsilon})),
        inverse(op("Pow", {mean_square + epsilon, -0.5})),
        formula(either({x / deviation, x * inverse, x / deviation * gain, x * inverse * gain})) {}

  Scalar epsilon;
  Var gain;
  Pattern mean_square;
  Pattern deviation;
  Pattern inverse;
  Pattern formula;
};

/// The operators normalise the last axes, so any others are moved there and back.
Value* normalize(Patch& p, std::string_view op_type, Value* x, const Ints& axes, double epsilon) {
  Ints order = identity_permutation(x->fact.rank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(axes, axis) != 0; });
  order.insert(order.end(), axes.begin(), axes.end());
  const bool moves = !std::ranges::is_sorted(order);
  Value* ones = p.constant(Tensor::scalar(x->fact.dtype, 1).broadcast_to(to_shape(permuted(x->fact.dims(), axes))));
  Value* y = p.add(op_type, {moves ? p.transpose(x, order) : x, ones},
                   {{"axis", -std::ssize(axes)}, {"epsilon", static_cast<float>(epsilon)}});
  return moves ? p.transpose(y, inverse_permutation(order)) : y;
}

Rule normalization(std::string_view name, std::string_view description, std::string_view op_type, const Var& x,
                   const UnitScale& unit) {
  return Rule(name, Level::kAll, description)
      .match(unit.formula)
      .require("x is a float32 or a float16",
               [=](const Match& m) { return m.fact(x).dtype == DType::kF32 || m.fact(x).dtype == DType::kF16; })
      .require("the mean keeps its axes", [=](const Match& m) { return !kept_axes(m.node(unit.mean_square)).empty(); })
      .require("epsilon is not negative", [=](const Match& m) { return m.number(unit.epsilon) >= 0; })
      .require("epsilon adds no axes", [=](const Match& m) { return never_widens(m[unit.epsilon], m[x]); })
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Ints axes = kept_axes(m.node(unit.mean_square));
        const int64_t count = product(permuted(m.fact(x).dims(), axes)).value();
        if (count == 0) return p.refuse("the axes are empty");
        Value* gain = m[unit.gain];
        const Node* next = sole_reader(m.root().output());
        const bool has_gain = gain != nullptr || (next != nullptr && next->is("Mul"));
        if (!has_gain && !p.can_afford(stored_bytes(m.fact(x).dtype, count), {})) {
          return p.refuse("a gain of ones is past the growth budget");
        }
        Value* y = normalize(p, op_type, m[x], axes, m.number(unit.epsilon));
        return gain != nullptr ? p.add("Mul", {y, gain}) : y;
      });
}

Rule fuse_layer_norm() {
  Var x;
  const Pattern mean = mean_of(x);
  const Pattern centred = x - mean;
  const UnitScale unit(centred);
  return normalization("fuse-layer-norm", "Turns (x - mean) / sqrt(variance + epsilon) into LayerNormalization",
                       "LayerNormalization", x, unit)
      .since_opset(17)
      .require("both means are over the same axes",
               [=](const Match& m) { return kept_axes(m.node(mean)) == kept_axes(m.node(unit.mean_square)); });
}

Rule fuse_rms_norm() {
  Var x;
  return normalization("fuse-rms-norm", "Turns x / sqrt(mean(x * x) + epsilon) into RMSNormalization",
                       "RMSNormalization", x, UnitScale(x))
      .since_opset(23);
}

}  // namespace

void add_normalization(Rules& rules) { rules.insert(rules.end(), {fuse_layer_norm(), fuse_rms_norm()}); }

}  // namespace strop
