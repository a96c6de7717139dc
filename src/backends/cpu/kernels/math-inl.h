// Transcendental functions, to a few units in the last place. The polynomials are minimax fits on the stated ranges.

#if defined(STROP_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STROP_MATH_INL_H
#undef STROP_MATH_INL_H
#else
#define STROP_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <limits>
#include <numbers>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
/// Adding this to a small float leaves the nearest integer, biased as an exponent, in the low bits.
inline constexpr float kRoundToExponent = 0x1.8p23F + 127;

/// The coefficients start with the constant.
template <typename... Rest>
HWY_INLINE Vec polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// 2 to the integer that was added to `kRoundToExponent`: zero for -127, and infinity for 128.
HWY_INLINE Vec power_of_two(Vec rounded) { return hn::BitCast(F32(), hn::ShiftLeft<23>(hn::BitCast(I32(), rounded))); }

/// For `f` from -1/2 to 1/2.
HWY_INLINE Vec exp2_of_fraction(Vec f) {
  return polynomial(f, 1.0F, 0.693146978F, 0.24022242F, 0.0555073377F, 0.0096715204F, 0.00132647461F);
}

/// For `t` from -127, which gives zero, to 128, which gives infinity.
HWY_INLINE Vec exp2_in_range(Vec t) {
  const Vec rounded = t + splat(kRoundToExponent);
  return exp2_of_fraction(t - (rounded - splat(kRoundToExponent))) * power_of_two(rounded);
}

/// For `x <= 0`. The relative error grows with `-x`, so it suits terms that are summed with larger ones.
HWY_INLINE Vec exp_negative(Vec x) { return exp2_in_range(at_least(splat(-127), x * splat(kLog2E))); }

HWY_INLINE Vec exp(Vec x) {
  x = clamp(x, splat(-105), splat(90));
  const Vec n = hn::MulAdd(x, splat(kLog2E), splat(kRoundToExponent)) - splat(kRoundToExponent);
  // ln 2 in two parts, the first of which multiplies exactly.
  const Vec r = hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Vec p = polynomial(r, 1.0F, 1.0F, 0.499999942F, 0.166664312F, 0.041668002F, 0.00837415954F, 0.00138436704F);
  // Two factors, so that results near overflow and denormal ones come out right.
  const Vec half = hn::MulAdd(n, splat(0.5F), splat(kRoundToExponent));
  return p * power_of_two(half) * power_of_two(n - (half - splat(kRoundToExponent)) + splat(kRoundToExponent));
}

HWY_INLINE Vec log(Vec x) {
  const Vec infinity = splat(std::numeric_limits<float>::infinity());
  const Vec finite = hn::IfThenElse(hn::Lt(x, infinity), hn::Log(F32(), x), x);
  const Vec at_zero = hn::IfThenElse(hn::Eq(x, zero()), hn::Neg(infinity), finite);
  return hn::IfThenElse(hn::Lt(x, zero()), hn::NaN(F32()), at_zero);
}

/// `numerator / (1 + 2^t)`.
HWY_INLINE Vec logistic(Vec numerator, Vec t) {
#if HWY_TARGET == HWY_AVX3
  // AVX-512 has a scaling that needs no clamps, and an estimate that one Newton step makes as good as a division in
  // half the time.
  const Vec fraction{_mm512_reduce_ps(t.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
  const Vec divisor = splat(1) + Vec{_mm512_scalef_ps(exp2_of_fraction(fraction).raw, hn::Round(t).raw)};
  const Vec estimate = hn::ApproximateReciprocal(divisor);
  const Vec error = hn::NegMulAdd(at_most(splat(std::numeric_limits<float>::max()), divisor), estimate, splat(1));
  return numerator * hn::MulAdd(estimate, error, estimate);
#else
  return numerator / (splat(1) + exp2_in_range(clamp(t, splat(-127), splat(128))));
#endif
}

HWY_INLINE Vec sigmoid(Vec x) { return logistic(splat(1), x * splat(-kLog2E)); }

HWY_INLINE Vec tanh(Vec x) {
  const Vec a = hn::Abs(x);
  const Vec small =
      a * polynomial(a * a, 1.0F, -0.333332819F, 0.13331442F, -0.0537396957F, 0.0206390205F, -0.00570490883F);
  const Vec large = splat(1) - logistic(splat(2), a * splat(2 * kLog2E));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(0.625F)), small, large), x);
}

inline constexpr float kLastTail = 6.5F;

/// The standard normal distribution's mass beyond `a`, for `a` from 0 to `kLastTail`, where it is 4e-11.
HWY_INLINE Vec normal_tail(Vec a) {
  return exp2_in_range(polynomial(a, -1.0F, -1.15110604F, -0.459198275F, -0.0525336382F, 0.00712690743F,
                                  -0.000191740215F, -0.000161276958F, 3.37339162e-05F, -2.3345944e-06F));
}

HWY_INLINE Vec gelu(Vec x) {
  const Vec a = at_most(splat(kLastTail), hn::Abs(x));
  return hn::NegMulAdd(a, normal_tail(a), at_least(zero(), x));
}

HWY_INLINE Vec gelu_tanh(Vec x) {
  constexpr float kSlope = -kLog2E * 1.59576912F;  // Twice the square root of 2 / pi.
  return logistic(x, x * polynomial(x * x, kSlope, kSlope * 0.044715F));
}

HWY_INLINE Vec erf(Vec x) {
  const Vec a = hn::Abs(x);
  const Vec small =
      a * polynomial(a * a, 1.12837917F, -0.376126188F, 0.112833765F, -0.0268346219F, 0.00511433947F, -0.0006749465F);
  const Vec tail = normal_tail(at_most(splat(kLastTail), a * splat(std::numbers::sqrt2_v<float>)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(a, splat(0.75F)), small, hn::NegMulAdd(splat(2), tail, splat(1))), x);
}

HWY_INLINE Vec softplus(Vec x) { return at_least(zero(), x) + hn::Log1p(F32(), exp(hn::Neg(hn::Abs(x)))); }

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
