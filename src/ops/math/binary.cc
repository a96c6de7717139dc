#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/math/facts.h"
#include "ops/math/symbolic.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

using enum BinaryFn;

template <typename T, typename Function>
void each(std::span<T> left, const T* right, Function function) {
  for (size_t i = 0; i < left.size(); ++i) left[i] = function(left[i], right[i]);
}

bool is_comparison(BinaryFn fn) { return fn >= kEqual && fn <= kGreaterOrEqual; }
bool is_logical(BinaryFn fn) { return fn >= kAnd && fn <= kXor; }
bool is_bitwise(BinaryFn fn) { return fn >= kBitwiseAnd; }

double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t quotient(int64_t a, int64_t b, bool is_unsigned) {
  if (b == 0) fail("an integer is divided by zero");
  if (is_unsigned) return static_cast<int64_t>(static_cast<uint64_t>(a) / static_cast<uint64_t>(b));
  return b == -1 ? minus(0, a) : a / b;
}

int64_t truncated_remainder(int64_t a, int64_t b, bool is_unsigned) {
  return minus(a, times(quotient(a, b, is_unsigned), b));
}

int64_t floored_remainder(int64_t a, int64_t b, bool is_unsigned) {
  const int64_t rest = truncated_remainder(a, b, is_unsigned);
  return !is_unsigned && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, base = times(base, base)) {
    if ((bits & 1) != 0) result = times(result, base);
  }
  return result;
}

int64_t shift_left(int64_t x, uint64_t amount) { return amount < 64 ? x << amount : 0; }

int64_t shift_right(int64_t x, uint64_t amount, bool is_unsigned) {
  if (!is_unsigned) return x >> std::min<uint64_t>(amount, 63);
  return amount < 64 ? static_cast<int64_t>(static_cast<uint64_t>(x) >> amount) : 0;
}

void combine(BinaryFn fn, DType /*dtype*/, std::span<double> l, const double* r) {
  // clang-format off
  switch (fn) {
    case kAdd: case kMean: return each(l, r, [](double a, double b) { return a + b; });
    case kSub: return each(l, r, [](double a, double b) { return a - b; });
    case kMul: return each(l, r, [](double a, double b) { return a * b; });
    case kDiv: return each(l, r, [](double a, double b) { return a / b; });
    case kPow: return each(l, r, [](double a, double b) { return b == 2 ? a * a : std::pow(a, b); });
    case kMod: return each(l, r, [](double a, double b) { return floored_remainder(a, b); });
    case kFmod: return each(l, r, [](double a, double b) { return std::fmod(a, b); });
    case kMin: return each(l, r, [](double a, double b) { return b < a || std::isnan(b) ? b : a; });
    case kMax: return each(l, r, [](double a, double b) { return b > a || std::isnan(b) ? b : a; });
    case kPRelu: return each(l, r, [](double a, double b) { return a < 0 ? a * b : a; });
    case kEqual: return each(l, r, [](double a, double b) { return a == b; });
    case kLess: return each(l, r, [](double a, double b) { return a < b; });
    case kLessOrEqual: return each(l, r, [](double a, double b) { return a <= b; });
    case kGreater: return each(l, r, [](double a, double b) { return a > b; });
    case kGreaterOrEqual: return each(l, r, [](double a, double b) { return a >= b; });
    default: fail("this function takes no floats");
  }
  // clang-format on
}

void combine(BinaryFn fn, DType dtype, std::span<int64_t> l, const int64_t* r) {
  const Less less(dtype);
  const bool u64 = dtype == DType::kU64;
  // clang-format off
  switch (fn) {
    case kAdd: case kMean: return each(l, r, [](int64_t a, int64_t b) { return plus(a, b); });
    case kSub: return each(l, r, [](int64_t a, int64_t b) { return minus(a, b); });
    case kMul: return each(l, r, [](int64_t a, int64_t b) { return times(a, b); });
    case kDiv: return each(l, r, [=](int64_t a, int64_t b) { return quotient(a, b, u64); });
    case kPow: return each(l, r, [](int64_t a, int64_t b) { return power(a, b); });
    case kMod: return each(l, r, [=](int64_t a, int64_t b) { return floored_remainder(a, b, u64); });
    case kFmod: return each(l, r, [=](int64_t a, int64_t b) { return truncated_remainder(a, b, u64); });
    case kMin: return each(l, r, [=](int64_t a, int64_t b) { return std::min(a, b, less); });
    case kMax: return each(l, r, [=](int64_t a, int64_t b) { return std::max(a, b, less); });
    case kPRelu: return each(l, r, [=](int64_t a, int64_t b) { return a < 0 && !u64 ? times(a, b) : a; });
    case kEqual: return each(l, r, [](int64_t a, int64_t b) { return a == b; });
    case kLess: return each(l, r, [=](int64_t a, int64_t b) { return less(a, b); });
    case kLessOrEqual: return each(l, r, [=](int64_t a, int64_t b) { return !less(b, a); });
    case kGreater: return each(l, r, [=](int64_t a, int64_t b) { return less(b, a); });
    case kGreaterOrEqual: return each(l, r, [=](int64_t a, int64_t b) { return !less(a, b); });
    case kAnd: case kBitwiseAnd: return each(l, r, [](int64_t a, int64_t b) { return a & b; });
    case kOr: case kBitwiseOr: return each(l, r, [](int64_t a, int64_t b) { return a | b; });
    case kXor: case kBitwiseXor: return each(l, r, [](int64_t a, int64_t b) { return a ^ b; });
    case kShiftLeft: return each(l, r, [](int64_t a, int64_t b) { return shift_left(a, b); });
    case kShiftRight: return each(l, r, [=](int64_t a, int64_t b) { return shift_right(a, b, u64); });
  }
  // clang-format on
}

template <typename T>
void fold(BinaryFn fn, const Call& call) {
  Tensor& y = call.out[0];
  std::vector<BroadcastReader> readers;
  for (size_t i = 0; i < call.in.size(); ++i) readers.emplace_back(call.in[i], y.shape());
  T left[kBlockSize];
  T right[kBlockSize];
  for_each_block(y.size(), [&](int64_t offset, int64_t count) {
    const std::span<T> result(left, count);
    readers[0].read(result);
    for (size_t i = 1; i < readers.size(); ++i) {
      readers[i].read(std::span<T>(right, count));
      combine(fn, call.in[0].dtype(), result, right);
    }
    if (fn == kMean) {
      for (T& value : result) value /= static_cast<T>(readers.size());
    }
    store(result, y, offset);
  });
}

void compare_strings(const Tensor& a, const Tensor& b, Tensor& y) {
  const Tensor left = a.broadcast_to(y.shape());
  const Tensor right = b.broadcast_to(y.shape());
  std::ranges::transform(left.data<std::string_view>(), right.data<std::string_view>(), y.mutable_data<bool>().begin(),
                         std::equal_to<>());
}

void check_operand(BinaryFn fn, const Fact& x) {
  if (is_logical(fn)) {
    require_dtype(x, DType::kBool);
  } else if (is_bitwise(fn)) {
    require_integer(x);
  } else if (fn == kMean) {
    require_float(x);
  } else if (fn != kEqual || x.dtype != DType::kString) {
    require_numeric(x);
  }
}

}  // namespace

Binary::Binary(const Node& node, BinaryFn function)
    : fn(function), variadic_(node.op_type == "Sum" || fn == kMin || fn == kMax || fn == kMean) {
  const Attributes& a = node.attributes;
  if (fn == kMod && a.flag("fmod")) fn = kFmod;
  if (fn == kShiftLeft) {
    if (!a.has("direction")) fail("the attribute 'direction' is required");
    if (a.choice("direction", {"LEFT", "RIGHT"}) == 1) fn = kShiftRight;
  }
}

void Binary::infer(Facts in, std::span<Fact> out) const {
  if (!variadic_ && in.size() != 2) fail("it takes 2 inputs, but has {}", in.size());
  for (size_t i = 0; i < in.size(); ++i) check_operand(fn, in[i]);
  const DType dtype = fn == kPow ? in[0].dtype : common_dtype(in);
  out[0].dtype = is_comparison(fn) || is_logical(fn) ? DType::kBool : dtype;
  out[0].shape = broadcast_inputs(in);
  propagate_symbols(in, in.size(), out[0], [this](const Dims& operands) {
    Dim result = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) result = apply_symbolic(fn, result, operands[i]);
    return result;
  });
}

void Binary::reference(const Call& call) const {
  const Tensor& first = call.in[0];
  const Tensor& last = call.in[call.in.size() - 1];
  if (first.dtype() == DType::kString) {
    compare_strings(first, last, call.out[0]);
  } else if (is_float(first.dtype()) || is_float(last.dtype())) {
    fold<double>(fn, call);
  } else {
    fold<int64_t>(fn, call);
  }
}

}  // namespace strop
