// Rounds floats to the pairs of 16-bit values that the microkernel multiplies.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/narrowing.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

/// The sum of squares and the largest magnitude, lane by lane.
struct Extent {
  HWY_INLINE void take(Vec v) {
    squares = hn::MulAdd(v, v, squares);
    peak = hn::Max(peak, hn::Abs(v));
  }
  HWY_INLINE void take(const Extent& other) {
    squares = squares + other.squares;
    peak = hn::Max(peak, other.peak);
  }

  Vec squares;
  Vec peak;
};

/// For the runs of `count` values that each lane's extent belongs to.
struct Scales {
  HWY_INLINE Scales(const Extent& extent, int64_t count) {
    // By Cauchy-Schwarz, two runs of this norm have a dot product that fits int32, with room for their rounding.
    constexpr float kNorm = 46'000;
    // Where squares overflow or vanish, the peak bounds the norm.
    const auto is_moderate = hn::And(hn::Gt(extent.peak, splat(1e-15F)), hn::Lt(extent.peak, splat(1e15F)));
    const Vec by_norm = hn::IfThenElse(is_moderate, hn::Sqrt(extent.squares) * splat(1 / kNorm),
                                       extent.peak * splat(std::sqrt(static_cast<float>(count)) / kNorm));
    const Vec step = hn::Max(by_norm, extent.peak * splat(1.0F / INT16_MAX));
    const auto is_finite = hn::AndNot(hn::IsNaN(extent.squares), hn::IsFinite(extent.peak));
    const auto has_codes = hn::And(is_finite, hn::Ge(step, splat(std::numeric_limits<float>::min())));
    factor = hn::IfThenElseZero(has_codes, splat(1) / step);
    scale = hn::IfThenElse(is_finite, hn::IfThenElseZero(has_codes, step), splat(NAN));
  }

  Vec scale;
  Vec factor;
};

template <bool kScaled>
HWY_INLINE Vec pair_of(Vec low, Vec high, Vec factor) {
  const auto halves = hn::Set(I32(), 0xFFFF);
  if constexpr (kScaled) {
    const auto code = [=](Vec v) STROP_LAMBDA { return hn::BitCast(I32(), hn::MulAdd(v, factor, splat(kRounder))); };
    return hn::BitCast(F32(), hn::OrAnd(hn::ShiftLeft<16>(code(high)), code(low), halves));
  } else {
    const auto rounded = [](Vec v) STROP_LAMBDA {
      const auto bits = hn::BitCast(I32(), hn::IfThenElse(hn::IsNaN(v), splat(NAN), v));
      return bits + hn::Set(I32(), 0x7FFF) + hn::And(hn::ShiftRight<16>(bits), hn::Set(I32(), 1));
    };
    return hn::BitCast(F32(), hn::OrAnd(hn::AndNot(halves, rounded(high)), hn::ShiftRight<16>(rounded(low)), halves));
  }
}

/// The scales of a vector's worth of rows are found together, since each is a long chain of slow steps.
template <bool kScaled>
void narrow_rows(const Narrowing n) {
  for (int64_t first = 0; first < n.lines; first += kLanes) {
    const int64_t rows = std::min<int64_t>(kLanes, n.lines - first);
    float scales[kLanes] = {};
    float factors[kLanes] = {};
    if constexpr (kScaled) {
      for (int64_t r = 0; r < rows; ++r) {
        const float* x = n.from + (first + r) * n.from_stride;
        Extent even{zero(), zero()};
        Extent odd = even;
        int64_t done = 0;
        for (; done + 2 * kLanes <= n.count; done += 2 * kLanes) {
          even.take(Whole().load(x + done));
          odd.take(Whole().load(x + done + kLanes));
        }
        for_each_vector(n.count - done,
                        [&](int64_t i, auto access) STROP_LAMBDA { odd.take(access.load(x + done + i)); });
        even.take(odd);
        scales[r] = sum_of_lanes(even.squares);
        factors[r] = hn::GetLane(hn::MaxOfLanes(F32(), even.peak));
      }
      const Scales found({Whole().load(scales), Whole().load(factors)}, n.count);
      Whole().store(found.scale, scales);
      Whole().store(found.factor, factors);
    }
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = n.from + (first + r) * n.from_stride;
      float* out = n.to + (first + r) * n.to_stride;
      const Vec factor = splat(factors[r]);
      int64_t i = 0;
      for (; n.words + i + kLanes <= n.count; i += kLanes)
        Whole().store(pair_of<kScaled>(Whole().load(x + i), Whole().load(x + n.words + i), factor), out + i);
      for (; i < n.words; i += kLanes) {
        const auto load = [&](int64_t at) STROP_LAMBDA {
          return at < n.count ? Part(std::min<int64_t>(kLanes, n.count - at)).load(x + at) : zero();
        };
        Part(std::min<int64_t>(kLanes, n.words - i))
            .store(pair_of<kScaled>(load(i), load(n.words + i), factor), out + i);
      }
      if constexpr (kScaled) out[n.words] = scales[r];
    }
  }
}

template <bool kScaled>
void narrow_columns(const Narrowing n) {
  for_each_vector(n.lines, [&](int64_t j, auto access) STROP_LAMBDA {
    const auto load = [&](int64_t k)
                          STROP_LAMBDA { return k < n.count ? access.load(n.from + k * n.from_stride + j) : zero(); };
    Extent low{zero(), zero()};
    Extent high = low;
    for (int64_t k = 0; kScaled && k < n.words; ++k) {
      low.take(load(k));
      high.take(load(n.words + k));
    }
    low.take(high);
    const Scales found(low, n.count);
    for (int64_t k = 0; k < n.words; ++k)
      Whole().store(pair_of<kScaled>(load(k), load(n.words + k), found.factor), n.to + k * n.to_stride + j);
    if constexpr (kScaled) Whole().store(found.scale, n.to + n.words * n.to_stride + j);
  });
}

void fill_narrowing(Kernels& kernels) {
  kernels.narrow_rows = [](const Narrowing& n) { n.scaled ? narrow_rows<true>(n) : narrow_rows<false>(n); };
  kernels.narrow_columns = [](const Narrowing& n) { n.scaled ? narrow_columns<true>(n) : narrow_columns<false>(n); };
}

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_narrowing);
void install_narrowing(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_narrowing)(kernels); }

}  // namespace strop::cpu
#endif
