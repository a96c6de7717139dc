// Where GridSample reads, and with what weights.
#pragma once

// A product that is not fused with the next sum, which would settle some ties otherwise than the CPU does.
INLINE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
INLINE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

/// In pixels, and safe to turn into an integer. NaN goes far outside any image.
template <bool kAlignCorners, typename T>
INLINE double grid_point(T unit, Idx size) {
  const double x = kAlignCorners ? (unit + 1) / 2 * (T(size) - 1) : (rounded_product(unit + 1, T(size)) - 1) / 2;
  return x > -0x1p52 ? smaller(x, 0x1p52) : -0x1p52;
}

INLINE Idx nearest_pixel(i64 index, Idx size) { return smaller<i64>(larger<i64>(index, 0), size - 1); }

/// The mirror runs through the middle of the edge pixel, or along its outer side.
template <bool kAlignCorners>
INLINE Idx reflected(i64 index, Idx size) {
  if (u64(index) < u64(size) || size == 1) return nearest_pixel(index, size);
  const i64 period = 2 * i64(kAlignCorners ? size - 1 : size);
  i64 phase = index % period;
  if (phase < 0) phase += period;
  return phase < size ? phase : period - phase - !kAlignCorners;
}

/// Nearest, linear or cubic, for 1, 2 or 4 taps.
template <int kTaps, typename T>
INLINE T tap_weight(T distance) {
  constexpr T kCoefficient = -0.75;
  const T d = fabs(distance);
  if (kTaps < 4) return kTaps == 1 ? 1 : 1 - d;
  return d <= 1 ? ((kCoefficient + 2) * d - (kCoefficient + 3)) * d * d + 1
                : kCoefficient * (((d - 5) * d + 8) * d - 4);
}
