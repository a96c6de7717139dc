#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/math/facts.h"
#include "ops/math/symbolic.h"
#include "ops/math/unary.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

using enum UnaryFn;

template <typename T, typename Function>
void each(std::span<T> values, Function function) {
  for (T& value : values) value = function(value);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu_tanh(double x) {
  const double inner = std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x);
  return x * sigmoid(2 * inner);
}

bool is_exact_on_integers(UnaryFn fn) {
  return fn == kAbs || fn == kNeg || fn == kSign || fn == kRelu || fn == kNot || fn == kBitwiseNot;
}

void apply_to_integers(UnaryFn fn, DType dtype, std::span<int64_t> v) {
  const Less less(dtype);
  constexpr int64_t kZero = 0;
  switch (fn) {
    case kAbs:
      return each(v, [=](int64_t x) { return less(x, kZero) ? minus(0, x) : x; });
    case kNeg:
      return each(v, [](int64_t x) { return minus(0, x); });
    case kSign:
      return each(v, [=](int64_t x) { return int64_t{less(kZero, x)} - int64_t{less(x, kZero)}; });
    case kRelu:
      return each(v, [=](int64_t x) { return std::max(x, kZero, less); });
    case kNot:
      return each(v, [](int64_t x) { return x == 0; });
    default:
      return each(v, [](int64_t x) { return ~x; });
  }
}

}  // namespace

void apply_unary(UnaryFn fn, double alpha, double beta, std::span<double> v) {
  // clang-format off
  switch (fn) {
    case kAbs: return each(v, [](double x) { return std::abs(x); });
    case kNeg: return each(v, [](double x) { return -x; });
    case kSign: return each(v, [](double x) { return std::isnan(x) ? x : (x > 0) - (x < 0); });
    case kFloor: return each(v, [](double x) { return std::floor(x); });
    case kCeil: return each(v, [](double x) { return std::ceil(x); });
    case kRound: return each(v, [](double x) { return std::nearbyint(x); });
    case kReciprocal: return each(v, [](double x) { return 1 / x; });
    case kSqrt: return each(v, [](double x) { return std::sqrt(x); });
    case kExp: return each(v, [](double x) { return std::exp(x); });
    case kExpm1: return each(v, [](double x) { return std::expm1(x); });
    case kLog: return each(v, [](double x) { return std::log(x); });
    case kLog1p: return each(v, [](double x) { return std::log1p(x); });
    case kErf: return each(v, [](double x) { return std::erf(x); });
    case kSin: return each(v, [](double x) { return std::sin(x); });
    case kCos: return each(v, [](double x) { return std::cos(x); });
    case kTan: return each(v, [](double x) { return std::tan(x); });
    case kAsin: return each(v, [](double x) { return std::asin(x); });
    case kAcos: return each(v, [](double x) { return std::acos(x); });
    case kAtan: return each(v, [](double x) { return std::atan(x); });
    case kSinh: return each(v, [](double x) { return std::sinh(x); });
    case kCosh: return each(v, [](double x) { return std::cosh(x); });
    case kTanh: return each(v, [](double x) { return std::tanh(x); });
    case kAsinh: return each(v, [](double x) { return std::asinh(x); });
    case kAcosh: return each(v, [](double x) { return std::acosh(x); });
    case kAtanh: return each(v, [](double x) { return std::atanh(x); });
    case kRelu: return each(v, [](double x) { return std::max(x, 0.0); });
    case kLeakyRelu: return each(v, [=](double x) { return x < 0 ? alpha * x : x; });
    case kThresholdedRelu: return each(v, [=](double x) { return x > alpha ? x : 0; });
    case kElu: return each(v, [=](double x) { return x < 0 ? alpha * std::expm1(x) : x; });
    case kSelu: return each(v, [=](double x) { return beta * (x < 0 ? alpha * std::expm1(x) : x); });
    case kCelu: return each(v, [=](double x) { return x < 0 ? alpha * std::expm1(x / alpha) : x; });
    case kShrink: return each(v, [=](double x) { return x < -beta ? x + alpha : (x > beta ? x - alpha : 0); });
    case kSigmoid: return each(v, [](double x) { return sigmoid(x); });
    case kHardSigmoid: return each(v, [=](double x) { return std::clamp(alpha * x + beta, 0.0, 1.0); });
    case kHardSwish: return each(v, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); });
    case kSwish: return each(v, [=](double x) { return x * sigmoid(alpha * x); });
    case kMish: return each(v, [](double x) { return x * std::tanh(softplus(x)); });
    case kSoftplus: return each(v, [](double x) { return softplus(x); });
    case kSoftsign: return each(v, [](double x) { return x / (1 + std::abs(x)); });
    case kGelu: return each(v, [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); });
    case kGeluTanh: return each(v, [](double x) { return gelu_tanh(x); });
    case kIsNaN: return each(v, [](double x) { return std::isnan(x); });
    case kIsInf: return each(v, [=](double x) { return std::isinf(x) && (x < 0 ? alpha : beta) != 0; });
    case kNot: case kBitwiseNot: fail("this function takes no floats");
  }
  // clang-format on
}

Unary::Unary(const Node& node, UnaryFn function) : fn(function) {
  const Attributes& a = node.attributes;
  switch (fn) {
    case kLeakyRelu:
      alpha = a.number("alpha", 0.01F);
      break;
    case kThresholdedRelu:
    case kElu:
    case kCelu:
    case kSwish:
      alpha = a.number("alpha", 1);
      break;
    case kSelu:
      alpha = a.number("alpha", 1.67326319217681884765625F);
      beta = a.number("gamma", 1.05070102214813232421875F);
      break;
    case kShrink:
      alpha = a.number("bias", 0);
      beta = a.number("lambd", 0.5F);
      break;
    case kHardSigmoid:
      alpha = a.number("alpha", 0.2F);
      beta = a.number("beta", 0.5F);
      break;
    case kHardSwish:
      alpha = 1.0F / 6;
      beta = 0.5F;
      break;
    case kGelu:
      if (a.choice("approximate", {"none", "tanh"}) == 1) fn = kGeluTanh;
      break;
    case kIsInf:
      alpha = a.flag("detect_negative", true) ? 1 : 0;
      beta = a.flag("detect_positive", true) ? 1 : 0;
      break;
    default:
      break;
  }
}

void Unary::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 1);
  const Fact& x = in[0];
  if (fn == kNot) {
    require_dtype(x, DType::kBool);
  } else if (fn == kBitwiseNot) {
    require_integer(x);
  } else if (is_exact_on_integers(fn) || fn == kErf || fn == kShrink) {
    require_numeric(x);
  } else {
    require_float(x);
  }
  out[0].dtype = fn == kIsNaN || fn == kIsInf || fn == kNot ? DType::kBool : x.dtype;
  out[0].shape = x.dims();
  propagate_symbols(in, 1, out[0], [this](const Dims& operands) { return apply_symbolic(fn, operands[0]); });
}

void Unary::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  if (!is_float(x.dtype()) && is_exact_on_integers(fn)) {
    transform_blocks<int64_t>(x, call.out[0], [&](auto block) { apply_to_integers(fn, x.dtype(), block); });
  } else {
    transform_blocks<double>(x, call.out[0], [&](auto block) { apply_unary(fn, alpha, beta, block); });
  }
}

}  // namespace strop
