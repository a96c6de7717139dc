// Winograd's transforms. F(2, 3) interpolates at 0, 1, -1 and infinity. F(4, 3) takes the square root of 2 and its
// inverse, with both signs, in place of 1: that halves the error of the usual 1 and 2.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

constexpr float kFar = std::numbers::sqrt2_v<float>;
constexpr float kNear = kFar / 2;

HWY_INLINE void to_planes(Vec (&d)[4]) {
  const Vec d1 = d[1];
  d[0] = d[0] - d[2];
  d[1] = d1 + d[2];
  d[2] = d[2] - d1;
  d[3] = d[3] - d1;
}

HWY_INLINE void to_planes(Vec (&d)[6]) {
  const Vec near_even = hn::NegMulAdd(splat(2), d[2], d[4]);
  const Vec near_odd = hn::NegMulAdd(splat(2), d[1], d[3]);
  const Vec far_even = hn::NegMulAdd(splat(0.5F), d[2], d[4]);
  const Vec far_odd = hn::NegMulAdd(splat(0.5F), d[1], d[3]);
  d[0] = hn::NegMulAdd(splat(2.5F), d[2], d[0] + d[4]);
  d[5] = hn::NegMulAdd(splat(2.5F), d[3], d[1] + d[5]);
  d[1] = hn::MulAdd(splat(kNear), near_odd, near_even);
  d[2] = hn::NegMulAdd(splat(kNear), near_odd, near_even);
  d[3] = hn::MulAdd(splat(kFar), far_odd, far_even);
  d[4] = hn::NegMulAdd(splat(kFar), far_odd, far_even);
}

// These two leave the outputs at the front.
HWY_INLINE void from_planes(Vec (&m)[4]) {
  m[0] = m[0] + m[1] + m[2];
  m[1] = m[1] - m[2] + m[3];
}

HWY_INLINE void from_planes(Vec (&m)[6]) {
  const Vec near_sum = m[1] + m[2];
  const Vec near_difference = m[1] - m[2];
  const Vec far_sum = m[3] + m[4];
  const Vec far_difference = m[3] - m[4];
  m[0] = m[0] + near_sum + far_sum;
  m[1] = hn::MulAdd(splat(kNear), near_difference, splat(kFar) * far_difference);
  m[2] = hn::MulAdd(splat(0.5F), near_sum, splat(2) * far_sum);
  m[3] = hn::MulAdd(splat(kNear / 2), near_difference, hn::MulAdd(splat(kFar * 2), far_difference, m[5]));
}

/// Transforms the columns that `load` gives, then the first `kKept` rows, which go to `store`.
template <int kSide, int kKept, typename Transform, typename Load, typename Store>
HWY_INLINE void transform_square(const Transform& transform, const Load& load, const Store& store) {
  Vec rows[kKept][kSide];
  STROP_UNROLL
  for (int x = 0; x < kSide; ++x) {
    Vec column[kSide];
    STROP_UNROLL
    for (int y = 0; y < kSide; ++y) column[y] = load(y, x);
    transform(column);
    STROP_UNROLL
    for (int y = 0; y < kKept; ++y) rows[y][x] = column[y];
  }
  STROP_UNROLL
  for (int y = 0; y < kKept; ++y) {
    transform(rows[y]);
    STROP_UNROLL
    for (int x = 0; x < kKept; ++x) store(y, x, rows[y][x]);
  }
}

template <int kSide>
void transform_input(const WinogradTile tile, const float* const* pixels) {
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    const Part access(std::min<int64_t>(kLanes, tile.channels - c));
    float* plane = tile.planes + c;
    transform_square<kSide, kSide>([](Vec(&line)[kSide]) STROP_LAMBDA { to_planes(line); },
                                   [&](int y, int x) STROP_LAMBDA { return access.load(pixels[y * kSide + x] + c); },
                                   [&](int y, int x, Vec v)
                                       STROP_LAMBDA { Whole().store(v, plane + (y * kSide + x) * tile.plane_stride); });
  }
}

template <int kSide>
void transform_output(const WinogradTile tile, const WinogradOutput out) {
  const Epilogue& epilogue = out.epilogue;
  const InRegisters quick(epilogue);
  const float* residual = quick.complete ? epilogue.residual : nullptr;
  const bool clamps = quick.clamps && quick.complete;
  for (int64_t c = 0; c < tile.channels; c += kLanes) {
    const Part access(std::min<int64_t>(kLanes, tile.channels - c));
    const Vec bias = epilogue.bias != nullptr ? access.load(epilogue.bias + c) : zero();
    transform_square<kSide, kSide - 2>(
        [](Vec(&line)[kSide]) STROP_LAMBDA { from_planes(line); },
        [&](int y, int x) STROP_LAMBDA { return Whole().load(tile.planes + (y * kSide + x) * tile.plane_stride + c); },
        [&](int y, int x, Vec v) STROP_LAMBDA {
          if (y >= out.rows || x >= out.columns) return;
          const int64_t pixel = y * out.row_pitch + x;
          v = v + bias;
          if (residual != nullptr) v = v + access.load(residual + pixel * epilogue.residual_stride + c);
          access.store(clamps ? clamp(v, quick.low, quick.high) : v, out.pixels + pixel * out.pixel_stride + c);
        });
  }
  for (int y = 0; y < out.rows && !quick.complete; ++y) {
    Epilogue rest = epilogue;
    if (rest.residual != nullptr) rest.residual += y * out.row_pitch * rest.residual_stride;
    finish(rest, out.pixels + y * out.row_pitch * out.pixel_stride, out.pixel_stride, out.columns, tile.channels);
  }
}

void winograd_input(const WinogradTile& tile, const float* const* pixels) {
  tile.side == 4 ? transform_input<4>(tile, pixels) : transform_input<6>(tile, pixels);
}

void winograd_output(const WinogradTile& tile, const WinogradOutput& output) {
  tile.side == 4 ? transform_output<4>(tile, output) : transform_output<6>(tile, output);
}

void fill_winograd(Kernels& kernels) {
  kernels.winograd_input = winograd_input;
  kernels.winograd_output = winograd_output;
}

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_winograd);
void install_winograd(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_winograd)(kernels); }

}  // namespace strop::cpu
#endif
