#include "backends/cuda/lower/elementwise.h"

#include <algorithm>
#include <cmath>

#include "backends/cuda/lower/lowerings.h"

namespace strop::cuda {
namespace {

/// In terms of `x`, the attributes `a` and `b`, and the type `T`.
const char* spelling(UnaryFn fn, bool is_floating) {
  using enum UnaryFn;
  // clang-format off
  switch (fn) {
    case kAbs: return is_floating ? "fabs({x})" : "{x} < 0 ? minus({T}(0), {x}) : {x}";
    case kNeg: return is_floating ? "-{x}" : "minus({T}(0), {x})";
    case kSign: return "{x} != {x} ? {x} : {T}(({x} > 0) - ({x} < 0))";
    case kFloor: return "floor({x})";
    case kCeil: return "ceil({x})";
    case kRound: return "rint({x})";
    case kReciprocal: return "1 / {x}";
    case kSqrt: return "sqrt({x})";
    case kExp: return "exp({x})";
    case kExpm1: return "expm1({x})";
    case kLog: return "log({x})";
    case kLog1p: return "log1p({x})";
    case kErf: return "erf({x})";
    case kSin: return "sin({x})";
    case kCos: return "cos({x})";
    case kTan: return "tan({x})";
    case kAsin: return "asin({x})";
    case kAcos: return "acos({x})";
    case kAtan: return "atan({x})";
    case kSinh: return "sinh({x})";
    case kCosh: return "cosh({x})";
    case kTanh: return "tanh({x})";
    case kAsinh: return "asinh({x})";
    case kAcosh: return "acosh({x})";
    case kAtanh: return "atanh({x})";
    case kRelu: return "larger({x}, {T}(0))";
    case kLeakyRelu: return "{x} < 0 ? {a} * {x} : {x}";
    case kThresholdedRelu: return "{x} > {a} ? {x} : 0";
    case kElu: return "{x} < 0 ? {a} * expm1({x}) : {x}";
    case kSelu: return "{b} * ({x} < 0 ? {a} * expm1({x}) : {x})";
    case kCelu: return "{x} < 0 ? {a} * expm1({x} / {a}) : {x}";
    case kShrink: return "{x} < -{b} ? {x} + {a} : ({x} > {b} ? {x} - {a} : 0)";
    case kSigmoid: return "sigmoid({x})";
    case kHardSigmoid: return "clamped<{T}>({a} * {x} + {b}, 0, 1)";
    case kHardSwish: return "{x} * clamped<{T}>({x} * {T}(1.0 / 6) + {T}(0.5), 0, 1)";
    case kSwish: return "{x} * sigmoid({a} * {x})";
    case kMish: return "{x} * tanh(softplus({x}))";
    case kSoftplus: return "softplus({x})";
    case kSoftsign: return "{x} / (1 + fabs({x}))";
    case kGelu: return "gelu({x})";
    case kGeluTanh: return "gelu_tanh({x})";
    case kNot: return "!{x}";
    case kBitwiseNot: return "~{x}";
    case kIsNaN: return "{x} != {x}";
    case kIsInf: break;
  }
  // clang-format on
  return "isinf({x}) && ({x} < 0 ? {a} : {b}) != 0";
}

const char* spelling(BinaryFn fn) {
  using enum BinaryFn;
  // clang-format off
  switch (fn) {
    case kAdd: case kMean: return "plus({0}, {1})";
    case kSub: return "minus({0}, {1})";
    case kMul: return "times({0}, {1})";
    case kDiv: return "over({0}, {1})";
    case kPow: return "power({0}, {1})";
    case kMod: return "floored_remainder({0}, {1})";
    case kFmod: return "truncated_remainder({0}, {1})";
    case kMin: return "smaller({0}, {1})";
    case kMax: return "larger({0}, {1})";
    case kPRelu: return "{0} < 0 ? times({0}, {1}) : {0}";
    case kEqual: return "{0} == {1}";
    case kLess: return "{0} < {1}";
    case kLessOrEqual: return "{0} <= {1}";
    case kGreater: return "{0} > {1}";
    case kGreaterOrEqual: return "{0} >= {1}";
    case kAnd: case kBitwiseAnd: return "{0} & {1}";
    case kOr: case kBitwiseOr: return "{0} | {1}";
    case kXor: case kBitwiseXor: return "{0} ^ {1}";
    case kShiftLeft: return "shift_left({0}, {1})";
    case kShiftRight: break;
  }
  // clang-format on
  return "shift_right({0}, {1})";
}

std::vector<const Value*> inputs_of(const Node& node) { return {node.inputs().begin(), node.inputs().end()}; }

void lower_unary(Planner& p, const Unary& op) {
  define_elementwise(
      p, inputs_of(p.node()), [&op](Code& code, auto x) { return apply(code, op.fn, x[0], op.alpha, op.beta); },
      [&op](PlainTail& tail, auto) { return tail.relu = op.fn == UnaryFn::kRelu; });
}

void lower_binary(Planner& p, const Binary& op) {
  std::optional<uint32_t> fault;
  const bool divides = op.fn == BinaryFn::kDiv || op.fn == BinaryFn::kMod || op.fn == BinaryFn::kFmod;
  if (divides && !is_float(p.fact(p.output()).dtype)) {
    const Tensor& divisor = p.fact(p.input(1)).value;
    if (!divisor || std::ranges::count(divisor.to_ints(), 0) != 0)
      fault = p.fault([](int64_t) { fail("an integer is divided by zero"); });
  }
  const auto combine = [&op, fault](Code& code, std::span<const Scalar> x) {
    if (fault) code.require(x[1].text + " != 0", *fault, "0");
    Scalar result = x[0];
    for (const Scalar& next : x.subspan(1)) result = apply(code, op.fn, result, next);
    return op.fn == BinaryFn::kMean ? code.let(result.dtype, fmt::format("{} / {}", result.text, x.size())) : result;
  };
  define_elementwise(p, inputs_of(p.node()), combine, op.fn == BinaryFn::kAdd ? add_to_tail : nullptr);
}

void lower_clip(Planner& p, const Clip& op) {
  const auto [low, high] = op.bounds(std::vector<const Fact*>());
  std::vector<const Value*> operands = inputs_of(p.node());
  std::erase(operands, nullptr);
  const auto combine = [has_low = p.input(1) != nullptr, has_high = p.input(2) != nullptr, low = low, high = high](
                           Code& code, std::span<const Scalar> x) {
    Scalar y = x[0];
    if (has_low || std::isfinite(low)) y = apply(code, BinaryFn::kMax, y, has_low ? x[1] : literal(low, y.dtype));
    if (has_high || std::isfinite(high))
      y = apply(code, BinaryFn::kMin, y, has_high ? x.back() : literal(high, y.dtype));
    return y;
  };
  define_elementwise(p, operands, combine);
}

void lower_where(Planner& p, const Where& /*op*/) {
  define_elementwise(p, inputs_of(p.node()), [](Code& code, std::span<const Scalar> x) {
    return code.let(x[1].dtype, fmt::format("{} ? {} : {}", x[0].text, x[1].text, x[2].text));
  });
}

void lower_cast(Planner& p, const Cast& /*op*/) {
  const Value* x = p.input(0);
  define_elementwise(p, {&x, 1}, [dtype = p.fact(p.output()).dtype](Code& code, std::span<const Scalar> from) {
    return code.convert(from[0], dtype);
  });
}

/// `x`, which has as many elements as `shape` or is broadcast to it.
Expr in_shape(const Expr& x, const Shape& shape) {
  if (x->shape == shape) return x;
  if (element_count(x->shape) == element_count(shape)) return share(*reshaped(x, shape));
  // Clip's bounds may have more axes than the result.
  const Expr fitting = x->shape.size() > shape.size() ? share(*reshaped(x, {})) : x;
  Formula result = broadcast_to(fitting, shape);
  if (x->length == 0) std::tie(result.at, result.length) = std::pair(x->at, 0);
  return share(std::move(result));
}

}  // namespace

Scalar apply(Code& code, UnaryFn fn, const Scalar& x, float alpha, float beta) {
  if (!is_float(x.dtype) && (fn == UnaryFn::kErf || fn == UnaryFn::kShrink))
    return code.convert(apply(code, fn, code.convert(x, DType::kF64), alpha, beta), x.dtype);
  code.include("functions.cuh");
  const DType constants = x.dtype == DType::kF64 ? DType::kF64 : DType::kF32;
  const std::string expression =
      fmt::format(fmt::runtime(spelling(fn, is_float(x.dtype))), fmt::arg("x", x.text),
                  fmt::arg("a", literal(alpha, constants).text), fmt::arg("b", literal(beta, constants).text),
                  fmt::arg("T", type_name(x.dtype)));
  return code.let(fn == UnaryFn::kIsNaN || fn == UnaryFn::kIsInf ? DType::kBool : x.dtype, expression);
}

Scalar apply(Code& code, BinaryFn fn, const Scalar& a, const Scalar& b) {
  code.include("functions.cuh");
  const bool is_test = fn >= BinaryFn::kEqual && fn <= BinaryFn::kXor;
  return code.let(is_test ? DType::kBool : a.dtype, fmt::format(fmt::runtime(spelling(fn)), a.text, b.text));
}

bool add_to_tail(PlainTail& tail, std::span<const Expr> others) {
  if (tail.relu || others.size() != 1 || !others[0]->view) return false;
  const View& view = *others[0]->view;
  int varying = 0;
  for (size_t axis = 0; axis < view.rank(); ++axis) varying += view.shape[axis] > 1 && view.strides[axis] != 0 ? 1 : 0;
  std::optional<View>& part = varying <= 1 && !tail.bias ? tail.bias : tail.residual;
  return !std::exchange(part, view);
}

void define_elementwise(Planner& p, std::span<const Value* const> operands,
                        const std::function<Scalar(Code&, std::span<const Scalar>)>& combine,
                        const std::function<bool(PlainTail&, std::span<const Expr>)>& extend) {
  const Shape shape = p.shape(p.output());
  const auto is_whole = [&](const Value* value) { return p.fact(value).size() == p.fact(p.output()).size(); };
  // The latest producer keeps its epilogue, since the others have to run before it anyway.
  std::optional<Anchor> anchor;
  for (const Value* operand : operands) {
    if (!is_whole(operand)) continue;
    const Expr x = in_shape(p.chained(operand), shape);
    if (x->anchor && (!anchor || x->anchor->producer->serial > anchor->producer->serial)) anchor = x->anchor;
  }
  const auto is_anchored = [&](const Expr& x) {
    return anchor && x->anchor && x->anchor->producer == anchor->producer &&
           x->anchor->layout.has_layout_of(anchor->layout);
  };
  std::vector<Expr> parts;
  for (const Value* operand : operands) {
    const Expr x = in_shape(is_whole(operand) ? p.chained(operand) : p.reusable(operand), shape);
    parts.push_back(!x->anchor || is_anchored(x) ? x : in_shape(p.formula(operand), shape));
  }

  Formula result = derived_from(parts, shape, p.fact(p.output()).dtype);
  result.at = [parts, combine](Code& code, const Position& at) {
    std::vector<Scalar> values;
    for (const Expr& part : parts) values.push_back(part->at(code, at));
    return combine(code, values);
  };
  std::vector<Expr> others;
  std::ranges::remove_copy_if(parts, std::back_inserter(others), is_anchored);
  if (others.size() < parts.size()) {
    if (others.size() + 1 < parts.size() || !extend || !anchor->tail || !extend(*anchor->tail, others))
      anchor->tail.reset();
    result.order = anchor->layout.order();
    result.anchor = anchor;
  } else {
    // An operand that stems from a product has the layout that the next one is likely to want.
    const auto weight = [&](size_t i) { return std::pair(p.fact(operands[i]).size().value(), parts[i]->narrow); };
    size_t largest = 0;
    for (size_t i = 1; i < parts.size(); ++i) largest = weight(i) > weight(largest) ? i : largest;
    if (is_whole(operands[largest])) result.order = parts[largest]->order;
  }
  p.define(p.output(), std::move(result));
}

bool joins_chains(const Node& node) {
  return node.as<Unary>() || node.as<Binary>() || node.as<Clip>() || node.as<Where>() || node.as<Cast>();
}

Offer find_elementwise(const Node& node) {
  // Each operand is a parameter of the kernel.
  constexpr size_t kMostOperands = 8;
  if (node.as<Binary>() && node.inputs().size() > kMostOperands)
    return refuse(fmt::format("it has over {} inputs", kMostOperands));
  return first_of({offer_for(node, lower_unary), offer_for(node, lower_binary), offer_for(node, lower_clip),
                   offer_for(node, lower_where), offer_for(node, lower_cast)});
}

}  // namespace strop::cuda
