#include "ops/elementwise.h"

#include <algorithm>

#include "backends/cpu/chain.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/lowerings.h"
#include "ops/normalization.h"
#include "ops/quantization.h"

namespace strop::cpu {
namespace {

bool is_float_or_bool(const Planner& p, const Value* value) {
  return p.is_float(value) || p.fact(value).dtype == DType::kBool;
}

Expr operand(Planner& p, size_t i) { return p.expression(p.input(i), p.fact(p.output()).size().value()); }

bool lower_function(Planner& p, const Function& function) {
  if (!is_float_or_bool(p, p.input(0))) return false;
  if (fuse_activation(p, function)) return true;
  define_chain(p, apply(function, {operand(p, 0)}));
  return true;
}

std::optional<Function> function_of(const Unary& op) {
  const auto with_attributes = [&](Op code) { return Function{code, op.alpha, op.beta}; };
  switch (op.fn) {
    case UnaryFn::kAbs:
      return Function{Op::kAbs};
    case UnaryFn::kNeg:
      return Function{Op::kNeg};
    case UnaryFn::kFloor:
      return Function{Op::kFloor};
    case UnaryFn::kCeil:
      return Function{Op::kCeil};
    case UnaryFn::kRound:
      return Function{Op::kRound};
    case UnaryFn::kReciprocal:
      return Function{Op::kReciprocal};
    case UnaryFn::kSqrt:
      return Function{Op::kSqrt};
    case UnaryFn::kExp:
      return Function{Op::kExp};
    case UnaryFn::kLog:
      return Function{Op::kLog};
    case UnaryFn::kErf:
      return Function{Op::kErf};
    case UnaryFn::kSin:
      return Function{Op::kSin};
    case UnaryFn::kCos:
      return Function{Op::kCos};
    case UnaryFn::kTanh:
      return Function{Op::kTanh};
    case UnaryFn::kRelu:
      return Function{Op::kClamp, 0, INFINITY};
    case UnaryFn::kLeakyRelu:
      return with_attributes(Op::kLeakyRelu);
    case UnaryFn::kElu:
      return with_attributes(Op::kElu);
    case UnaryFn::kSigmoid:
      return Function{Op::kSigmoid};
    case UnaryFn::kHardSigmoid:
      return with_attributes(Op::kHardSigmoid);
    case UnaryFn::kHardSwish:
      return with_attributes(Op::kHardSwish);
    case UnaryFn::kSwish:
      return with_attributes(Op::kSwish);
    case UnaryFn::kMish:
      return Function{Op::kMish};
    case UnaryFn::kSoftplus:
      return Function{Op::kSoftplus};
    case UnaryFn::kGelu:
      return Function{Op::kGelu};
    case UnaryFn::kGeluTanh:
      return Function{Op::kGeluTanh};
    case UnaryFn::kNot:
      return Function{Op::kNot};
    case UnaryFn::kIsNaN:
      return Function{Op::kIsNaN};
    default:
      return std::nullopt;
  }
}

bool lower_unary(Planner& p, const Unary& op) {
  const std::optional<Function> function = function_of(op);
  return function && lower_function(p, *function);
}

bool lower_clip(Planner& p, const Clip& op) {
  const auto [low, high] = op.bounds(p.facts());
  return lower_function(p, {Op::kClamp, static_cast<float>(low), static_cast<float>(high)});
}

bool lower_power(Planner& p) {
  const Tensor& exponent = p.fact(p.input(1)).value;
  const double power = exponent && exponent.size() == 1 ? exponent.to_double() : NAN;
  if (!p.is_float(p.input(0)) || !(p.is_float(p.input(1)) || !std::isnan(power))) return false;
  const Expr x = operand(p, 0);
  if (power == 2 || power == 3) {
    const Expr square = apply(Op::kMul, x, x);
    define_chain(p, power == 2 ? square : apply(Op::kMul, square, x));
  } else if (power == 0.5 || power == -0.5) {
    const Expr root = apply({Op::kSqrt}, {x});
    define_chain(p, power > 0 ? root : apply({Op::kReciprocal}, {root}));
  } else {
    define_chain(p, apply(Op::kPow, x, std::isnan(power) ? operand(p, 1) : leaf(p.scalar(power))));
  }
  return true;
}

std::optional<Op> op_of(BinaryFn fn) {
  switch (fn) {
    case BinaryFn::kAdd:
    case BinaryFn::kMean:
      return Op::kAdd;
    case BinaryFn::kSub:
      return Op::kSub;
    case BinaryFn::kMul:
      return Op::kMul;
    case BinaryFn::kDiv:
      return Op::kDiv;
    case BinaryFn::kMin:
    case BinaryFn::kAnd:
      return Op::kMin;
    case BinaryFn::kMax:
    case BinaryFn::kOr:
      return Op::kMax;
    case BinaryFn::kPRelu:
      return Op::kPRelu;
    case BinaryFn::kEqual:
      return Op::kEqual;
    case BinaryFn::kLess:
    case BinaryFn::kGreater:
      return Op::kLess;
    case BinaryFn::kLessOrEqual:
    case BinaryFn::kGreaterOrEqual:
      return Op::kLessOrEqual;
    default:
      return std::nullopt;
  }
}

bool lower_binary(Planner& p, const Binary& binary) {
  if (binary.fn == BinaryFn::kPow) return lower_power(p);
  const std::optional<Op> op = op_of(binary.fn);
  const auto inputs = p.node().inputs();
  if (!op) return false;
  if (inputs.size() == 2 && (binary.fn == BinaryFn::kAdd || binary.fn == BinaryFn::kMul)) {
    const auto fuse = binary.fn == BinaryFn::kAdd ? fuse_addition : fuse_scales;
    if (fuse(p, 0, 1) || fuse(p, 1, 0)) return true;
  }
  const bool reversed = binary.fn == BinaryFn::kGreater || binary.fn == BinaryFn::kGreaterOrEqual;
  if (!std::all_of(inputs.begin(), inputs.end(), [&](const Value* v) { return is_float_or_bool(p, v); })) {
    return inputs.size() == 2 && binary.fn != BinaryFn::kMean &&
           lower_integer_binary(p, *op, inputs[reversed ? 1 : 0], inputs[reversed ? 0 : 1]);
  }
  const Shape shape = p.shape(p.output());
  Expr result = operand(p, 0);
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (result->length >= kLongestOperand)
      result = leaf(materialise(p, result, DType::kF32, shape, preferred_order(*result, shape)));
    result = reversed ? apply(*op, operand(p, i), result) : apply(*op, result, operand(p, i));
  }
  if (binary.fn == BinaryFn::kMean)
    result = apply(Op::kDiv, result, leaf(p.scalar(static_cast<double>(inputs.size()))));
  define_chain(p, result);
  return true;
}

bool lower_where(Planner& p, const Where& /*op*/) {
  if (!is_float_or_bool(p, p.output())) return false;
  define_chain(p, apply({Op::kSelect}, {operand(p, 0), operand(p, 1), operand(p, 2)}));
  return true;
}

bool lower_cast(Planner& p, const Cast& /*op*/) {
  const DType from = p.fact(p.input(0)).dtype;
  const DType to = p.fact(p.output()).dtype;
  const auto is_ordinary = [](DType dtype) { return is_numeric(dtype) && (bits_of(dtype) > 8 || fits_lanes(dtype)); };
  if (from == to) {
    p.define(p.output(), p.stored(p.input(0)));
  } else if (fits_lanes(from) && to == DType::kF32) {
    if (fuse_cast(p)) return true;
    define_chain(p, operand(p, 0));
  } else if (fits_lanes(from) && to == DType::kBool) {
    define_chain(p, apply({Op::kNot}, {apply({Op::kNot}, {operand(p, 0)})}));
  } else if (is_ordinary(from) && is_ordinary(to)) {
    p.define(p.output(), converted(p, p.stored(p.input(0)), to));
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool joins_chains(const Node& node) {
  return node.as<Unary>() != nullptr || node.as<Binary>() != nullptr || node.as<Clip>() != nullptr ||
         node.as<Where>() != nullptr || node.as<Cast>() != nullptr || node.as<BatchNorm>() != nullptr ||
         node.as<LinearQuantization>() != nullptr || node.as<MatMulInteger>() != nullptr ||
         node.as<ConvInteger>() != nullptr;
}

Lowering find_elementwise(const Node& node, Weights& /*weights*/) {
  return first_of({lowering_for(node, lower_binary), lowering_for(node, lower_unary), lowering_for(node, lower_clip),
                   lowering_for(node, lower_where), lowering_for(node, lower_cast)});
}

}  // namespace strop::cpu
