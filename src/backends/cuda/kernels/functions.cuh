// The element-wise functions that are more than one expression. Each gives what the operator's reference kernel does.
#pragma once

template <typename T>
INLINE T sigmoid(T x) {
  return 1 / (1 + exp(-x));
}
// Within a few units in the last place, and a tenth of the instructions. Past 2^126, the quotient is 0 as it should be.
INLINE float sigmoid(float x) { return __fdividef(1, 1 + expf(-x)); }

template <typename T>
INLINE T softplus(T x) {
  return larger(x, T(0)) + log1p(exp(-fabs(x)));
}

template <typename T>
INLINE T clamped(T x, T low, T high) {
  return smaller(larger(x, low), high);
}

template <typename T>
INLINE T gelu(T x) {
  return x / 2 * (1 + erf(x * T(0.70710678118654752)));
}

template <typename T>
INLINE T gelu_tanh(T x) {
  return x * sigmoid(x * (T(1.5957691216057308) + T(0.071354816272600249) * x * x));
}

// Signed integers wrap, which C++ promises only of unsigned ones.
template <typename T>
INLINE T plus(T a, T b) {
  if constexpr (kIsFloat<T>) return a + b;
  return T(u64(a) + u64(b));
}
template <typename T>
INLINE T minus(T a, T b) {
  if constexpr (kIsFloat<T>) return a - b;
  return T(u64(a) - u64(b));
}
template <typename T>
INLINE T times(T a, T b) {
  if constexpr (kIsFloat<T>) return a * b;
  return T(u64(a) * u64(b));
}

/// An integer over zero is reported elsewhere.
template <typename T>
INLINE T over(T a, T b) {
  if constexpr (!kIsFloat<T>) {
    if (b == 0) return 0;
    if (kIsSigned<T> && b == T(-1)) return minus(T(0), a);
  }
  return a / b;
}

template <typename T>
INLINE T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) return fmod(a, b);
  return minus(a, times(over(a, b), b));
}

template <typename T>
INLINE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if constexpr (kIsFloat<T>) {
    if (rest == 0) return copysign(T(0), b);
  }
  return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

template <typename T, typename Exponent>
INLINE T power(T base, Exponent exponent) {
  if constexpr (kSame<T, float> && kSame<Exponent, float>) {
    return exponent == 2 ? base * base : powf(base, exponent);
  } else if constexpr (kIsFloat<T> || kIsFloat<Exponent>) {
    // CUDA's pow may miss a whole number by an ulp, which truncation would make a whole unit.
    const double result = pow(double(base), double(exponent));
    return convert<T>(!kIsFloat<T> && exponent >= 0 && exponent == rint(double(exponent)) ? rint(result) : result);
  } else {
    i64 factor = base;
    if (i64(exponent) < 0 && factor != 1 && factor != -1) return 0;
    i64 result = 1;
    for (u64 bits = exponent; bits != 0; bits >>= 1, factor = times(factor, factor)) {
      if (bits & 1) result = times(result, factor);
    }
    return T(result);
  }
}

template <typename T>
INLINE T shift_left(T x, T amount) {
  return u64(amount) < 64 ? T(u64(x) << amount) : T(0);
}

template <typename T>
INLINE T shift_right(T x, T amount) {
  if (kIsSigned<T>) return T(i64(x) >> smaller(u64(amount), u64(63)));
  return u64(amount) < 64 ? T(u64(x) >> amount) : T(0);
}
