#include "ops/math/symbolic.h"

#include "ops/math/wide.h"

namespace strop {
namespace {

bool holds_symbols(DType dtype) { return dtype == DType::kBool || (is_integer(dtype) && dtype != DType::kU64); }

Dim truth(bool surely_true, bool surely_false) {
  if (surely_true) return 1;
  return surely_false ? Dim(0) : Dim::unknown();
}

Dim less(const Dim& a, const Dim& b) {
  if (a.upper_bound() < b.lower_bound()) return 1;
  if (a.lower_bound() >= b.upper_bound()) return 0;
  const Dim gap = b - a;
  return truth(gap.lower_bound() > 0, gap.upper_bound() <= 0);
}

Dim equal(const Dim& a, const Dim& b) { return truth(a == b, a != b && (less(a, b) == 1 || less(b, a) == 1)); }

Dim negation(const Dim& x) { return truth(x == 0, x == 1); }

/// 1 or -1 where `x` never has the other sign, and otherwise 0.
int64_t sign_of(const Dim& x) {
  if (x.lower_bound() >= 0) return 1;
  return x.upper_bound() <= 0 ? -1 : 0;
}

Dim truncating_div(const Dim& a, const Dim& b) {
  if (b == 1 || b == -1) return a * b;
  const int64_t a_sign = sign_of(a);
  const int64_t b_sign = sign_of(b);
  if (a_sign != 0 && b_sign != 0) return floor_div(a * a_sign, b * b_sign) * (a_sign * b_sign);
  return floor_mod(a, b) == 0 ? floor_div(a, b) : Dim::unknown_integer();
}

/// `x`, unless it might wrap in `dtype`. A size is taken to fit 32 bits.
Dim fitted(const Dim& x, DType dtype) {
  if (dtype == DType::kI64 || dtype == DType::kBool) return x;
  const int64_t low = lowest_of(dtype);
  const int64_t high = highest_of(dtype);
  const bool fits = dtype == DType::kI32 ? x.lower_bound() <= high && x.upper_bound() >= low
                                         : x.lower_bound() >= low && x.upper_bound() <= high;
  return fits ? x : Dim::unknown_integer();
}

}  // namespace

bool carries_symbols(Facts in, size_t count, const Fact& out) {
  bool all_constants = true;
  for (size_t i = 0; i < count; ++i) {
    if (!holds_symbols(in[i].dtype) || !in[i].has_static_shape() || !in[i].has_elements()) return false;
    all_constants = all_constants && in[i].is_constant();
  }
  return !all_constants && holds_symbols(out.dtype) && out.has_static_shape() &&
         out.size().value() <= kMaxSymbolicElements;
}

void propagate_symbols(Facts in, size_t count, Fact& out, const std::function<Dim(const Dims&)>& combine) {
  if (!carries_symbols(in, count, out)) return;
  const Shape shape = to_shape(out.dims());
  std::vector<Dims> elements;
  std::vector<Ints> strides;
  for (size_t i = 0; i < count; ++i) {
    const Shape own = to_shape(in[i].dims());
    elements.push_back(in[i].elements());
    strides.push_back(broadcast_strides(own, dense_strides(own), shape.size()));
  }
  Dims result(element_count(shape));
  Dims operands(count);
  Ints index(shape.size());
  for (Dim& element : result) {
    for (size_t i = 0; i < count; ++i) operands[i] = elements[i][offset_of(index, strides[i])];
    try {
      element = fitted(combine(operands), out.dtype);
    } catch (const Error&) {
      element = Dim::unknown_integer();  // An overflow or a division by zero, which is the kernel's to judge.
    }
    next_index(index, shape);
  }
  out.symbolic = std::move(result);
}

Dim apply_symbolic(UnaryFn fn, const Dim& x) {
  switch (fn) {
    case UnaryFn::kNeg:
      return 0 - x;
    case UnaryFn::kAbs:
      return sign_of(x) != 0 ? x * sign_of(x) : max(x, 0 - x);
    case UnaryFn::kRelu:
      return max(x, 0);
    case UnaryFn::kNot:
      return negation(x);
    default:
      return Dim::unknown_integer();
  }
}

Dim apply_symbolic(BinaryFn fn, const Dim& a, const Dim& b) {
  using enum BinaryFn;
  switch (fn) {
    case kAdd:
      return a + b;
    case kSub:
      return a - b;
    case kMul:
      return a * b;
    case kDiv:
      return truncating_div(a, b);
    case kMod:
      return floor_mod(a, b);
    case kFmod:
      return sign_of(a) == 1 && sign_of(b) == 1 ? floor_mod(a, b) : a - truncating_div(a, b) * b;
    case kMin:
      return min(a, b);
    case kMax:
      return max(a, b);
    case kEqual:
      return equal(a, b);
    case kLess:
      return less(a, b);
    case kGreater:
      return less(b, a);
    case kLessOrEqual:
      return negation(less(b, a));
    case kGreaterOrEqual:
      return negation(less(a, b));
    case kAnd:
      return truth(a == 1 && b == 1, a == 0 || b == 0);
    case kOr:
      return truth(a == 1 || b == 1, a == 0 && b == 0);
    case kXor:
      return negation(equal(a, b));
    default:
      return Dim::unknown_integer();
  }
}

Dim select_symbolic(const Dim& condition, const Dim& a, const Dim& b) {
  if (condition == 0) return b;
  if (condition == 1 || a == b) return a;
  return sign_of(a) == 1 && sign_of(b) == 1 ? Dim::unknown() : Dim::unknown_integer();
}

Dim cast_symbolic(const Dim& x, DType to) { return to == DType::kBool ? negation(equal(x, 0)) : x; }

}  // namespace strop
