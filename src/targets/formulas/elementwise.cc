// Arithmetic, logic and activations. A formula's result is cast to the node's type, so logic may end in a number.

#include <cmath>
#include <limits>
#include <numbers>

#include "rewrite/queries.h"
#include "targets/formulas/formula.h"

namespace strop {
namespace {

Expr input(Expr x, const Node& node, size_t i) { return x.with(node.input(i)); }

Expr floating(Expr x) {
  if (!is_float(x.fact().dtype)) fail("it is not a float");
  return x;
}

Expr bit(Expr x) { return x.as(DType::kF32); }

Expr chain(Expr x, const Node& node, std::string_view op_type) {
  for (size_t i = 1; i < node.inputs().size(); ++i) x = x.op(op_type, input(x, node, i));
  return x;
}

Expr opposite_extreme(Expr x, const Node& node) {
  Expr result = -floating(x);
  for (size_t i = 1; i < node.inputs().size(); ++i)
    result = result.op(node.is("Min") ? "Max" : "Min", -input(x, node, i));
  return -result;
}

Expr chosen_extreme(Expr x, const Node& node) {
  if (is_float(x.fact().dtype)) fail("a NaN would be lost");
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    x = x.op(node.is("Min") ? "Less" : "Greater", input(x, node, i)).choose(x, input(x, node, i));
  }
  return x;
}

Expr clip(Expr x, const Node& node) {
  if (node.attributes.size() > 0) fail("its bounds are attributes");
  if (node.input(1) != nullptr) x = x.op("Max", input(x, node, 1));
  return node.input(2) != nullptr ? x.op("Min", input(x, node, 2)) : x;
}

/// Ties go to the even neighbour.
Expr round(Expr x, const Node& /*node*/) {
  const Expr below = x.op("Floor");
  const Expr part = x - below;
  const Expr nearest = part.op("Greater", x.number(0.5)).choose(below + 1, below);
  return part.op("Equal", x.number(0.5)).choose(((below + 1) / 2).op("Floor") * 2, nearest);
}

Expr power(Expr x, const Node& node) {
  const std::optional<double> exponent = scalar_of(node.input(1));
  if (!never_widens(node.input(1), x.value)) fail("the exponent adds axes");
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == -1) return floating(x).op("Reciprocal");
  if (exponent != 0.5 && exponent != -0.5) fail("the exponent is not -1, -0.5, 0.5, 2 or 3");
  return exponent == 0.5 ? floating(x).op("Sqrt") : floating(x).op("Sqrt").op("Reciprocal");
}

Expr is_infinite(Expr x, const Node& node) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto is = [&](const char* wanted, double value) {
    return x.op("Equal", x.number(node.attributes.flag(wanted, true) ? value : std::nan("")));
  };
  return is("detect_positive", kInfinity).op("Or", is("detect_negative", -kInfinity));
}

/// `tanh(x * P(x * x))`, with P from a minimax fit on [0, 4]. It is within 6e-8 of erf, which is 1 beyond that.
Expr erf(Expr x, const Node& /*node*/) {
  constexpr double kCoefficients[] = {-5.98568835e-06, 8.97125748e-05, -0.000625719545,
                                      -0.00018438372,  0.102765481,    1.12837971};
  if (x.fact().dtype == DType::kF64) fail("the fit is too coarse for float64");
  x = widened(x).clip(-4, 4);
  const Expr square = x * x;
  Expr sum = x.number(1.58960078e-07);
  for (const double coefficient : kCoefficients) sum = square * sum + coefficient;
  return (x * sum).op("Tanh");
}

/// In the order in which exporters spell it, since that is what vendors' compilers recognise.
Expr gelu(Expr x, const Node& node) {
  if (!node.domain.empty()) fail("it is a composite");
  const Expr curve = node.attributes.text("approximate", "none") == "tanh"
                         ? ((x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)).op("Tanh")
                         : (x / std::numbers::sqrt2).op("Erf");
  return x * (curve + 1) * 0.5;
}

Expr elu(Expr x, float alpha) { return x.op("Elu", {{"alpha", alpha}}); }

}  // namespace

void add_elementwise_formulas(Formulas& formulas) {
  std::string_view name, description;
  const auto rule = [&](std::string_view rule_name, std::string_view text) {
    name = rule_name;
    description = text;
  };
  const auto add = [&](std::vector<std::string_view> op_types, Expr (*compute)(Expr, const Node&)) {
    formulas.push_back({name, description, std::move(op_types), of_first_input(compute)});
  };

  rule("lower-abs", "Turns Abs into a LeakyRelu with a slope of -1, or Max(x, -x)");
  add({"Abs"}, [](Expr x, const Node&) { return floating(x).op("LeakyRelu", {{"alpha", -1.0F}}); });
  add({"Abs"},
      [](Expr x, const Node&) { return is_float(x.fact().dtype) || is_signed(x.fact().dtype) ? x.op("Max", -x) : x; });

  rule("lower-neg", "Turns Neg into x * -1 or 0 - x");
  add({"Neg"}, [](Expr x, const Node&) { return x * -1; });
  add({"Neg"}, [](Expr x, const Node&) { return 0 - x; });

  rule("lower-arithmetic", "Rewrites Reciprocal, Sum, Mean, Min, Max, Clip, Ceil, Round, Sign, Tan and small powers");
  add({"Reciprocal"}, [](Expr x, const Node&) { return x.number(1) / x; });
  add({"Sum"}, [](Expr x, const Node& n) { return chain(x, n, "Add"); });
  add({"Mean"}, [](Expr x, const Node& n) { return chain(x, n, "Add") / static_cast<double>(n.inputs().size()); });
  add({"Min", "Max"}, opposite_extreme);
  add({"Min", "Max"}, chosen_extreme);
  add({"Clip"}, clip);
  add({"Ceil"}, [](Expr x, const Node&) { return -(-x).op("Floor"); });
  add({"Round"}, round);
  add({"Sign"}, [](Expr x, const Node&) { return bit(x.op("Greater", x.number(0))) - bit(x.op("Less", x.number(0))); });
  add({"Tan"}, [](Expr x, const Node&) { return x.op("Sin") / x.op("Cos"); });
  add({"Pow"}, power);

  rule("lower-logic", "Rewrites Not, And, Or, Xor, GreaterOrEqual, LessOrEqual, IsNaN and IsInf");
  add({"Not"}, [](Expr x, const Node&) { return 1 - bit(x); });
  add({"And"}, [](Expr x, const Node& n) { return bit(x) * bit(input(x, n, 1)); });
  add({"Or"}, [](Expr x, const Node& n) { return bit(x) + bit(input(x, n, 1)); });
  add({"Xor"}, [](Expr x, const Node& n) { return bit(x) - bit(input(x, n, 1)); });
  add({"GreaterOrEqual", "LessOrEqual"}, [](Expr x, const Node& n) {
    return x.op(n.is("LessOrEqual") ? "Less" : "Greater", input(x, n, 1)).op("Or", x.op("Equal", input(x, n, 1)));
  });
  add({"IsNaN"}, [](Expr x, const Node&) { return x.op("Equal", x).op("Not"); });
  add({"IsInf"}, is_infinite);

  rule("lower-gelu", "Spells out Gelu with Erf or Tanh");
  add({"Gelu"}, gelu);

  rule("lower-erf", "Turns Erf into the Tanh of a polynomial, which is within 6e-8 of it");
  add({"Erf"}, erf);

  rule("lower-activation",
       "Spells out Swish, HardSwish, HardSigmoid, Mish, Softsign, Tanh and the Relu and Elu families");
  add({"Swish"}, [](Expr x, const Node& n) { return x * (x * n.attributes.number("alpha", 1)).op("Sigmoid"); });
  add({"HardSwish"}, [](Expr x, const Node&) { return x * x.op("HardSigmoid", {{"alpha", 1.0F / 6}}); });
  add({"HardSigmoid"}, [](Expr x, const Node& n) {
    return (x * n.attributes.number("alpha", 0.2F) + n.attributes.number("beta", 0.5F)).clip(0, 1);
  });
  add({"Mish"}, [](Expr x, const Node&) { return x * x.op("Softplus").op("Tanh"); });
  add({"Softsign"}, [](Expr x, const Node&) { return x / (x.op("Abs") + 1); });
  add({"Tanh"}, [](Expr x, const Node&) { return (widened(x) * 2).op("Sigmoid") * 2 - 1; });
  add({"Relu"}, [](Expr x, const Node&) { return x.op("Max", x.number(0)); });
  add({"LeakyRelu"},
      [](Expr x, const Node& n) { return x.op("Relu") - (-x).op("Relu") * n.attributes.number("alpha", 0.01F); });
  add({"PRelu"}, [](Expr x, const Node& n) { return x.op("Relu") - (-floating(x)).op("Relu") * input(x, n, 1); });
  add({"ThresholdedRelu"}, [](Expr x, const Node& n) {
    return x.op("Greater", x.number(n.attributes.number("alpha", 1))).choose(x, x.number(0));
  });
  add({"Selu"}, [](Expr x, const Node& n) {
    return elu(x, n.attributes.number("alpha", 1.67326319F)) * n.attributes.number("gamma", 1.05070102F);
  });
  add({"Celu"}, [](Expr x, const Node& n) {
    const float alpha = n.attributes.number("alpha", 1);
    if (alpha <= 0) fail("alpha is not positive");
    return elu(x / alpha, 1) * alpha;
  });
}

}  // namespace strop
