// Kernels that read or write 8-bit and 4-bit codes.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/codes.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

/// Rounds to a grid. NaN gives the lowest code.
class Rounder {
 public:
  HWY_INLINE explicit Rounder(const Grid& grid)
      : factor_(splat(1 / grid.scale)),
        low_(splat(kRounder + grid.low - grid.zero)),
        high_(splat(kRounder + grid.high - grid.zero)),
        zero_(hn::Set(I32(), static_cast<int32_t>(grid.zero))) {}

  /// The code less the zero point, plus `kRounder`.
  HWY_INLINE Vec shifted(Vec x) const { return bounded(hn::MulAdd(x, factor_, splat(kRounder))); }
  HWY_INLINE Vec bounded(Vec rounded) const {
    if constexpr (HWY_TARGET <= HWY_SSE4) return hn::Min(hn::Max(rounded, low_), high_);
    return hn::IfThenElse(hn::Ge(rounded, low_), at_most(high_, rounded), low_);
  }
  /// In the low byte.
  HWY_INLINE hn::Vec<I32> code(Vec shifted) const { return hn::BitCast(I32(), shifted) + zero_; }

 private:
  Vec factor_;
  Vec low_;
  Vec high_;
  hn::Vec<I32> zero_;
};

enum class Residual { kNone, kFloats, kCodes };

/// All of a rescaling whose activation is at most a clamp.
template <bool kRounds, Residual kResidual, bool kWritesCodes>
void rescale_at_once(const Rescaling r, const float* sums, int64_t stride, int64_t rows, int64_t columns) {
  const bool clamps = r.activation.op == Op::kClamp;
  const Vec low = splat(r.activation.alpha);
  const Vec high = splat(r.activation.beta);
  const Rounder between(r.rounding.value_or(Grid()));
  const Rounder last(r.output_grid.value_or(Grid()));
  const Vec step = splat(r.rounded_step);
  const Vec residual_scale = splat(r.residual_grid.value_or(Grid()).scale);
  const Vec residual_zero = splat(r.residual_grid.value_or(Grid()).zero);
  for_each_vector(columns, [&](int64_t j, auto access) STROP_LAMBDA {
    const Vec scale = r.scales != nullptr ? access.load(r.scales + j) : splat(1);
    const Vec bias = r.bias != nullptr ? access.load(r.bias + j) : zero();
    for (int64_t i = 0; i < rows; ++i) {
      Vec y = access.load(sums + i * stride + j);
      if (r.from_integers) y = hn::MulAdd(hn::ConvertTo(F32(), hn::BitCast(I32(), y)), scale, bias);
      if constexpr (kRounds) y = (between.shifted(y) - splat(kRounder)) * step;
      if constexpr (kResidual == Residual::kFloats) {
        y = y + access.load(static_cast<const float*>(r.residual) + i * r.residual_stride + j);
      } else if constexpr (kResidual == Residual::kCodes) {
        const auto codes = access.load_bytes(static_cast<const uint8_t*>(r.residual) + i * r.residual_stride + j);
        y = hn::MulAdd(hn::ConvertTo(F32(), codes) - residual_zero, residual_scale, y);
      }
      if (clamps) y = clamp(y, low, high);
      if constexpr (kWritesCodes) {
        access.store_bytes(last.code(last.shifted(y)), static_cast<uint8_t*>(r.output) + i * r.output_stride + j);
      } else {
        access.store(y, static_cast<float*>(r.output) + i * r.output_stride + j);
      }
    }
  });
}

template <bool kRounds, bool kWritesCodes>
auto choose_by_residual(const Rescaling& r) {
  if (r.residual == nullptr) return rescale_at_once<kRounds, Residual::kNone, kWritesCodes>;
  return r.residual_grid ? rescale_at_once<kRounds, Residual::kCodes, kWritesCodes>
                         : rescale_at_once<kRounds, Residual::kFloats, kWritesCodes>;
}

HWY_INLINE auto choose(const Rescaling& r) {
  if (r.rounding) return r.output_grid ? choose_by_residual<true, true>(r) : choose_by_residual<true, false>(r);
  return r.output_grid ? choose_by_residual<false, true>(r) : choose_by_residual<false, false>(r);
}

void look_up(const uint8_t* table, const uint8_t* from, uint8_t* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vbmi")) {
    const auto pick = [](const uint8_t* half, __m512i index) STROP_LAMBDA {
      asm("vpermi2b %2, %1, %0" : "+v"(index) : "v"(_mm512_loadu_si512(half)), "v"(_mm512_loadu_si512(half + 64)));
      return index;
    };
    for (int64_t i = 0; i < count; i += 64) {
      const __mmask64 used = count - i >= 64 ? ~uint64_t{0} : (uint64_t{1} << (count - i)) - 1;
      const __m512i codes = _mm512_maskz_loadu_epi8(used, from + i);
      _mm512_mask_storeu_epi8(
          to + i, used,
          _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), pick(table, codes), pick(table + 128, codes)));
    }
    return;
  }
#endif
  for (int64_t i = 0; i < count; ++i) to[i] = table[from[i]];
}

void rescale(const Rescaling& r, float* sums, int64_t stride, int64_t rows, int64_t columns) {
  if (r.table_grid) {  // Each row's codes wait at its start, where its sums have been read already.
    Rescaling in_place = r;
    in_place.table_grid.reset();
    in_place.output = sums;
    in_place.output_stride = stride * int64_t{sizeof(float)};
    rescale(in_place, sums, stride, rows, columns);
    const Vec scale = splat(r.table_grid->scale);
    const Vec centre = splat(r.table_grid->zero);
    for (int64_t i = 0; i < rows; ++i) {
      const auto* codes = reinterpret_cast<const uint8_t*>(sums + i * stride);
      float* out = static_cast<float*>(r.output) + i * r.output_stride;
      for_each_vector(columns, [=](int64_t j, auto access) STROP_LAMBDA {
        access.store((hn::ConvertTo(F32(), access.load_bytes(codes + j)) - centre) * scale, out + j);
      });
    }
    return;
  }
  if (is_at_most_a_clamp(r.activation) && !r.residual_last) {
    choose(r)(r, sums, stride, rows, columns);
  } else {
    Rescaling before = r;
    Rescaling after = r;
    before.activation = after.activation = {};
    (r.residual_last ? before : after).residual = nullptr;
    before.output = sums;
    before.output_stride = stride;
    before.output_grid = after.rounding = std::nullopt;
    after.from_integers = false;
    choose(before)(before, sums, stride, rows, columns);
    finish({.activation = r.activation}, sums, stride, rows, columns);
    choose(after)(after, sums, stride, rows, columns);
  }
  for (int64_t i = 0; r.table != nullptr && i < rows; ++i) {
    uint8_t* row = static_cast<uint8_t*>(r.output) + i * r.output_stride;
    look_up(r.table, row, row, columns);
  }
}

void quantize(const float* x, int64_t count, const Grid& grid, uint8_t* out) {
  const Rounder rounder(grid);
  const Vec scale = splat(grid.scale);
  for_each_vector(count, [&](int64_t i, auto access) STROP_LAMBDA {
    access.store_bytes(rounder.code(rounder.bounded(access.load(x + i) / scale + splat(kRounder))), out + i);
  });
}

void widen_range(const float* x, int64_t count, float& low, float& high) {
  constexpr int kChains = 4;
  Vec lows[kChains];
  Vec highs[kChains];
  const auto take = [&](int chain, Vec v) STROP_LAMBDA {
    lows[chain] = at_most(v, lows[chain]);
    highs[chain] = at_least(v, highs[chain]);
  };
  STROP_UNROLL
  for (int j = 0; j < kChains; ++j) lows[j] = highs[j] = zero();
  int64_t done = 0;
  for (; done + kChains * kLanes <= count; done += kChains * kLanes) {
    STROP_UNROLL
    for (int j = 0; j < kChains; ++j) take(j, Whole().load(x + done + j * kLanes));
  }
  for_each_vector(count - done, [&](int64_t i, auto access) STROP_LAMBDA { take(0, access.load(x + done + i)); });
  STROP_UNROLL
  for (int j = 1; j < kChains; ++j) {
    take(0, lows[j]);
    take(0, highs[j]);
  }
  low = std::min(low, hn::GetLane(hn::MinOfLanes(F32(), lows[0])));
  high = std::max(high, hn::GetLane(hn::MaxOfLanes(F32(), highs[0])));
}

void max_of_codes(const uint8_t* const* rows, int64_t count, uint8_t* out, int64_t width) {
  const hn::ScalableTag<uint8_t> bytes;
  const auto step = static_cast<int64_t>(hn::Lanes(bytes));
  int64_t i = 0;
  for (; i + step <= width; i += step) {
    auto most = hn::LoadU(bytes, rows[0] + i);
    for (int64_t r = 1; r < count; ++r) most = hn::Max(most, hn::LoadU(bytes, rows[r] + i));
    hn::StoreU(most, bytes, out + i);
  }
  for_each_vector(width - i, [&](int64_t j, auto access) STROP_LAMBDA {
    auto most = access.load_bytes(rows[0] + i + j);
    for (int64_t r = 1; r < count; ++r) most = hn::Max(most, access.load_bytes(rows[r] + i + j));
    access.store_bytes(most, out + i + j);
  });
}

/// Calls `take(k, j, code - zero point)` for each row and vector of a block, and returns the next block.
template <int kBits, int kVectors, typename Take>
HWY_INLINE const float* for_each_code(const Codebook& book, const float* block, const Take& take) {
  constexpr int64_t kWidth = kVectors * kLanes;
  // A code in the low bits of this float adds to it exactly.
  constexpr float kCarrier = 0x1p23F;
  const auto carrier = hn::BitCast(I32(), splat(kCarrier));
  Vec centres[kVectors];
  STROP_UNROLL
  for (int j = 0; j < kVectors; ++j)
    centres[j] = splat(kCarrier) + (book.zero ? splat(*book.zero) : Whole().load(block + kWidth + j * kLanes));
  const float* words = block + book.header_rows() * kWidth;
  for (int64_t k = 0; k < book.block_size; k += 32 / kBits, words += kWidth) {
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) __builtin_prefetch(words + 1024 + j * kLanes);
    STROP_UNROLL
    for (int i = 0; i < 32 / kBits; ++i) {
      STROP_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const auto shifted = hn::ShiftRightSame(hn::BitCast(I32(), Whole().load(words + j * kLanes)), i * kBits);
        take(k + i, j, hn::BitCast(F32(), hn::OrAnd(carrier, shifted, hn::Set(I32(), (1 << kBits) - 1))) - centres[j]);
      }
    }
  }
  return words;
}

template <int kBits, int kVectors>
void coded_row(const Codebook& book, const float* panel, const float* a, int64_t depth, float* out) {
  Vec totals[kVectors];
  STROP_UNROLL
  for (Vec& total : totals) total = zero();
  for (const float* end = a + depth; a < end; a += book.block_size) {
    Vec sums[kVectors];
    STROP_UNROLL
    for (Vec& sum : sums) sum = zero();
    const float* scales = panel;
    panel = for_each_code<kBits, kVectors>(
        book, panel, [&](int64_t k, int j, Vec w) STROP_LAMBDA { sums[j] = hn::MulAdd(splat(a[k]), w, sums[j]); });
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) totals[j] = hn::MulAdd(sums[j], Whole().load(scales + j * kLanes), totals[j]);
  }
  STROP_UNROLL
  for (int j = 0; j < kVectors; ++j) Whole().store(totals[j], out + j * kLanes);
}

template <int kBits, int kVectors>
void decode(const Codebook& shared, const float* panel, int64_t depth, float* out) {
  const Codebook book = shared;  // A copy, which stores to the output cannot alias.
  for (int64_t done = 0; done < depth; done += book.block_size) {
    Vec scales[kVectors];
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) scales[j] = Whole().load(panel + j * kLanes);
    panel = for_each_code<kBits, kVectors>(book, panel, [&](int64_t k, int j, Vec w) STROP_LAMBDA {
      Whole().store(w * scales[j], out + ((done + k) * kVectors + j) * kLanes);
    });
  }
}

template <int kVectors = kPanelVectors>
void list_coded(Kernels& kernels) {
  kernels.coded[0][kVectors - 1] = {coded_row<4, kVectors>, decode<4, kVectors>};
  kernels.coded[1][kVectors - 1] = {coded_row<8, kVectors>, decode<8, kVectors>};
  if constexpr (kVectors > 1) list_coded<kVectors - 1>(kernels);
}

void fill_codes(Kernels& kernels) {
  kernels.rescale = rescale;
  kernels.look_up = look_up;
  kernels.quantize = quantize;
  kernels.widen_range = widen_range;
  kernels.max_of_codes = max_of_codes;
  list_coded(kernels);
}

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_codes);
void install_codes(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_codes)(kernels); }

}  // namespace strop::cpu
#endif
