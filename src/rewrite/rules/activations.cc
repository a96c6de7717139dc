// Activation functions that exporters spell out.

#include <cmath>
#include <numbers>

#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

/// Attributes are float32, and ONNX Runtime has few activations in float64.
Rule activation(std::string_view name, std::string_view description, const Var& x, Pattern formula) {
  return Rule(name, Level::kAll, description)
      .match(std::move(formula))
      .require("x is a float32 or a float16",
               [=](const Match& m) { return m.fact(x).dtype == DType::kF32 || m.fact(x).dtype == DType::kF16; });
}

Rule gelu(const Var& x, const Pattern& curve, Attributes attributes) {
  return activation("fuse-gelu", "Turns GELU, spelled with Erf or Tanh, into Gelu", x,
                    either({0.5 * x * (1 + curve), x * (0.5 + 0.5 * curve)}))
      .since_opset(20)
      .replace([=](const Match& m, Patch& p) { return p.add("Gelu", {m[x]}, attributes); });
}

Rule fuse_exact_gelu() {
  Var x;
  return gelu(x, op("Erf", {x / std::numbers::sqrt2}), {});
}

Rule fuse_tanh_gelu() {
  Var x;
  const double a = std::sqrt(2 / std::numbers::pi);
  const double b = 0.044715;
  const Pattern cubic =
      either({a * (x + b * x * x * x), a * x * (1 + b * x * x), x * (a + a * b * x * x), a * x + a * b * x * x * x});
  return gelu(x, op("Tanh", {cubic}), {{"approximate", std::string("tanh")}});
}

Rule fuse_swish() {
  Var x;
  Scalar alpha;
  return activation("fuse-swish", "Turns x * Sigmoid(alpha * x) into Swish", x,
                    x * op("Sigmoid", {either({x, alpha * x})}))
      .since_opset(24)
      .replace([=](const Match& m, Patch& p) {
        return p.add("Swish", {m[x]}, {{"alpha", static_cast<float>(m.number(alpha, 1))}});
      });
}

Rule::Guard clips_to(const Pattern& clip, double high) {
  return [=](const Match& m) {
    const Interval bounds = clip_bounds(m.node(clip));
    return bounds.low == 0 && bounds.high == high;
  };
}

Value* hard_sigmoid(Patch& p, Value* x, double alpha, double beta) {
  return p.add("HardSigmoid", {x}, {{"alpha", static_cast<float>(alpha)}, {"beta", static_cast<float>(beta)}});
}

Rule fuse_relu6_gate() {
  Var x;
  const Pattern clipped = whole("Clip", {x + 3});
  const Pattern gated = x * clipped / 6;
  return activation("fuse-hard-sigmoid", "Turns Clip(x + 3, 0, 6) / 6 and Clip(a * x + b, 0, 1) into HardSigmoid", x,
                    either({clipped / 6, gated}))
      .require("the Clip is from 0 to 6", clips_to(clipped, 6))
      .replace([=](const Match& m, Patch& p) {
        Value* gate = hard_sigmoid(p, m[x], 1.0 / 6, 0.5);
        return m[gated] != nullptr ? p.add("Mul", {m[x], gate}) : gate;
      });
}

Rule fuse_hard_sigmoid() {
  Var x;
  Scalar alpha, beta;
  const Pattern clipped = whole("Clip", {alpha * x + beta});
  return activation("fuse-hard-sigmoid", "", x, clipped)
      .require("the Clip is from 0 to 1", clips_to(clipped, 1))
      .replace([=](const Match& m, Patch& p) { return hard_sigmoid(p, m[x], m.number(alpha), m.number(beta)); });
}

Rule fuse_hard_swish() {
  Var x;
  const Pattern gate = op("HardSigmoid", {x}).knowing({"alpha", "beta"});
  return activation("fuse-hard-swish", "Turns x * HardSigmoid(x) into HardSwish", x, x * gate)
      .since_opset(14)
      .require("the gate is x / 6 + 1 / 2",
               [=](const Match& m) {
                 const Attributes& attributes = m.node(gate).attributes;
                 return std::abs(attributes.number("alpha", 0.2F) * 6.0 - 1) < 3e-6 &&
                        attributes.number("beta", 0.5F) == 0.5F;
               })
      .replace([=](const Match& m, Patch& p) { return p.add("HardSwish", {m[x]}); });
}

}  // namespace

void add_activations(Rules& rules) {
  rules.insert(rules.end(), {fuse_exact_gelu(), fuse_tanh_gelu(), fuse_swish(), fuse_relu6_gate(), fuse_hard_sigmoid(),
                             fuse_hard_swish()});
}

}  // namespace strop
