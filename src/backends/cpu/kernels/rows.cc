// Kernels that combine or summarise contiguous rows.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

/// Weights in a mapped file start at any byte.
HWY_INLINE float load_unaligned(const void* from) {
  float value = 0;
  std::memcpy(&value, from, sizeof value);
  return value;
}

#if HWY_TARGET != HWY_SCALAR
/// Four floats of every fourth row.
template <typename D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, from + static_cast<int64_t>(hn::MaxLanes(half)) * stride, stride),
                       load_quads(half, from, stride));
  }
}

/// Four columns of as many rows as `d` has lanes.
template <typename D>
HWY_INLINE void transpose_four(D d, const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::Repartition<uint64_t, D> pairs;
  const auto row = [&](int i) STROP_LAMBDA { return load_quads(d, from + i * from_stride, from_stride); };
  const auto store_two = [&](int i, auto top, auto bottom) STROP_LAMBDA {
    const auto a = hn::BitCast(pairs, top);
    const auto b = hn::BitCast(pairs, bottom);
    hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, a, b)), d, to + i * to_stride);
    hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, a, b)), d, to + (i + 1) * to_stride);
  };
  const auto r0 = row(0), r1 = row(1), r2 = row(2), r3 = row(3);
  store_two(0, hn::InterleaveLower(d, r0, r1), hn::InterleaveLower(d, r2, r3));
  store_two(2, hn::InterleaveUpper(d, r0, r1), hn::InterleaveUpper(d, r2, r3));
}
#endif

void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  int64_t blocked_rows = 0;
  int64_t blocked_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  if (rows == 3 && to_stride == 3) {  // The planes of a colour image.
    int64_t c = 0;
    for (const Whole all; c + kLanes <= columns; c += kLanes) {
      hn::StoreInterleaved3(all.load(from + c), all.load(from + from_stride + c), all.load(from + 2 * from_stride + c),
                            F32(), to + 3 * c);
    }
    from += c;
    to += 3 * c;
    columns -= c;
  }
  blocked_rows = rows / 4 * 4;
  blocked_columns = columns / 4 * 4;
  // Bands of sixteen rows, so that each line of the output is finished while it is in cache.
  for (int64_t band = 0; band < blocked_rows; band += 16) {
    const int64_t end = std::min(band + 16, blocked_rows);
    for (int64_t c = 0; c < blocked_columns; c += 4) {
      int64_t r = band;
      for (; r + kLanes <= end; r += kLanes)
        transpose_four(F32(), from + r * from_stride + c, from_stride, to + c * to_stride + r, to_stride);
      for (; r < end; r += 4)
        transpose_four(hn::Full128<float>(), from + r * from_stride + c, from_stride, to + c * to_stride + r,
                       to_stride);
    }
  }
#endif
  for (int64_t c = blocked_columns; c < columns; ++c) {
    for (int64_t r = 0; r < blocked_rows; ++r) to[c * to_stride + r] = load_unaligned(from + r * from_stride + c);
  }
  for (int64_t r = blocked_rows; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) to[c * to_stride + r] = load_unaligned(from + r * from_stride + c);
  }
}

void spread(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t r = 0; r < rows; ++r) {
    const Vec value = splat(load_unaligned(from + r * from_stride));
    for_each_vector(columns, [&](int64_t i, auto access) STROP_LAMBDA { access.store(value, to + r * to_stride + i); });
  }
}

/// `out = step(... step(first(row 0), row 1) ...)`, four vectors at a time to hide the step's latency.
template <typename First, typename Step>
HWY_INLINE void combine(const float* const* rows, int64_t count, float* out, int64_t width, const First& first,
                        const Step& step) {
  const auto columns = [&]<int kVectors>(int64_t at, auto access) STROP_LAMBDA {
    Vec sums[kVectors];
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[j] = first(access.load(rows[0] + at + j * kLanes));
    for (int64_t r = 1; r < count; ++r) {
      STROP_UNROLL
      for (int j = 0; j < kVectors; ++j) sums[j] = step(sums[j], access.load(rows[r] + at + j * kLanes), r);
    }
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) access.store(sums[j], out + at + j * kLanes);
  };
  int64_t done = 0;
  for (; done + 4 * kLanes <= width; done += 4 * kLanes) columns.template operator()<4>(done, Whole());
  for_each_vector(width - done,
                  [&](int64_t i, auto access) STROP_LAMBDA { columns.template operator()<1>(done + i, access); });
}

void blend(const float* const* rows, const float* weights, int64_t count, float* out, int64_t width) {
  if (count == 0) {
    std::fill_n(out, width, 0.0F);
    return;
  }
  combine(
      rows, count, out, width, [&](Vec x) STROP_LAMBDA { return x * splat(weights[0]); },
      [&](Vec sum, Vec x, int64_t r) STROP_LAMBDA { return hn::MulAdd(x, splat(weights[r]), sum); });
}

template <typename Visitor>
HWY_INLINE auto visit_fold(Fold fold, const Visitor& visit) {
  if (fold == Fold::kMax) return visit(-INFINITY, [](Vec a, Vec b) STROP_LAMBDA { return maximum(a, b); });
  if (fold == Fold::kMin) return visit(INFINITY, [](Vec a, Vec b) STROP_LAMBDA { return minimum(a, b); });
  return visit(0.0F, [](Vec a, Vec b) STROP_LAMBDA { return a + b; });
}

void fold_rows(Fold fold, const float* const* rows, int64_t count, float* out, int64_t width) {
  visit_fold(fold, [&](float /*neutral*/, auto step) STROP_LAMBDA {
    combine(
        rows, count, out, width, [](Vec x) STROP_LAMBDA { return x; },
        [&](Vec sum, Vec x, int64_t) STROP_LAMBDA { return step(sum, x); });
  });
}

/// Folds `term(offset, access)` over `count` elements, lane by lane, in four independent chains.
template <typename Term, typename Step>
HWY_INLINE Vec accumulate(int64_t count, float neutral, const Term& term, const Step& step) {
  const Vec none = splat(neutral);
  Vec chains[4] = {none, none, none, none};
  int64_t done = 0;
  for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
    STROP_UNROLL
    for (int j = 0; j < 4; ++j) chains[j] = step(chains[j], term(done + j * kLanes, Whole()));
  }
  for_each_vector(count - done, [&](int64_t i, auto access) STROP_LAMBDA {
    chains[0] = step(chains[0], access.pad(term(done + i, access), none));
  });
  return step(step(chains[0], chains[1]), step(chains[2], chains[3]));
}

/// Sums in blocks, and the blocks in double, so that the error does not grow with the length.
template <typename Term>
HWY_INLINE float sum(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 256 * kLanes;
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    total += sum_of_lanes(accumulate(
        std::min(kBlock, count - first), 0,
        [&](int64_t i, auto access) STROP_LAMBDA { return term(first + i, access); },
        [](Vec a, Vec b) STROP_LAMBDA { return a + b; }));
  }
  return static_cast<float>(total);
}

/// In every lane. Highway's portable one starts from the lowest finite float, which would hide a minus infinity.
HWY_INLINE Vec highest_lane(Vec v) {
  if constexpr (HWY_TARGET != HWY_EMU128) return hn::MaxOfLanes(F32(), v);
  return hn::AllTrue(F32(), hn::Eq(v, splat(-INFINITY))) ? v : hn::MaxOfLanes(F32(), v);
}

float fold(Fold kind, const float* x, int64_t count) {
  const auto element = [&](int64_t i, auto access) STROP_LAMBDA { return access.load(x + i); };
  if (kind == Fold::kSum) return sum(count, element);
  const Vec lanes = visit_fold(
      kind, [&](float neutral, auto step) STROP_LAMBDA { return accumulate(count, neutral, element, step); });
  if (!hn::AllFalse(F32(), hn::IsNaN(lanes))) return NAN;
  return hn::GetLane(kind == Fold::kMax ? highest_lane(lanes) : hn::Neg(highest_lane(hn::Neg(lanes))));
}

void dots(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth, float* out) {
  for (int64_t r = 0; r < count; ++r) {
    out[r] = sum(depth, [&](int64_t i, auto access)
                            STROP_LAMBDA { return access.load(x + i) * access.load(rows + r * stride + i); });
  }
}

Moments moments(const float* x, int64_t count, bool centred) {
  const float mean = centred ? fold(Fold::kSum, x, count) / static_cast<float>(count) : 0;
  const float squares = sum(count, [&](int64_t i, auto access) STROP_LAMBDA {
    const Vec difference = access.load(x + i) - splat(mean);
    return difference * difference;
  });
  return {mean, squares / static_cast<float>(count)};
}

void normalise(const float* x, float mean, float factor, const float* gain, const float* bias, float* out,
               int64_t count) {
  for_each_vector(count, [=](int64_t i, auto access) STROP_LAMBDA {
    Vec y = (access.load(x + i) - splat(mean)) * splat(factor);
    if (gain != nullptr) y = y * access.load(gain + i);
    access.store(bias != nullptr ? y + access.load(bias + i) : y, out + i);
  });
}

// In these two, a NaN need not win the maximum: it reaches the sum by itself.
float exponentiate(const float* x, float* out, int64_t count, float& peak) {
  const auto element = [=](int64_t i, auto access) STROP_LAMBDA { return access.load(x + i); };
  const Vec highest =
      highest_lane(accumulate(count, -INFINITY, element, [](Vec a, Vec b) STROP_LAMBDA { return hn::Max(a, b); }));
  peak = hn::GetLane(highest);
  return sum(count, [=](int64_t i, auto access) STROP_LAMBDA {
    const Vec y = exp_negative(access.pad(element(i, access) - highest, zero()));
    access.store(y, out + i);
    return y;
  });
}

/// Several rows at once, so that one's reductions overlap the others' work.
template <int kRows>
HWY_INLINE void exponentiate_together(float* x, int64_t stride, int64_t count, Vec scale, const float* mask,
                                      int64_t mask_stride, float* sums) {
  Vec peaks[kRows];
  Vec totals[kRows];
  STROP_UNROLL
  for (Vec& peak : peaks) peak = splat(-INFINITY);
  // The scores are stored, so that the peak is exactly one of them.
  for_each_vector(count, [&](int64_t i, auto access) STROP_LAMBDA {
    STROP_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec bias = mask != nullptr ? access.load(mask + r * mask_stride + i) : zero();
      const Vec score = access.pad(hn::MulAdd(Whole().load(x + r * stride + i), scale, bias), splat(-INFINITY));
      Whole().store(score, x + r * stride + i);
      peaks[r] = hn::Max(peaks[r], score);
    }
  });
  STROP_UNROLL
  for (int r = 0; r < kRows; ++r) {
    peaks[r] = highest_lane(peaks[r]);
    totals[r] = zero();
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    STROP_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Vec weight = exp_negative(Whole().load(x + r * stride + i) - peaks[r]);
      Whole().store(weight, x + r * stride + i);
      totals[r] = totals[r] + weight;
    }
  }
  STROP_UNROLL
  for (int r = 0; r < kRows; ++r) sums[r] = sum_of_lanes(totals[r]);
}

void exponentiate_rows(float* x, int64_t stride, int64_t rows, int64_t count, float scale, const float* mask,
                       int64_t mask_stride, float* sums) {
  const auto mask_of = [&](int64_t r) { return mask != nullptr ? mask + r * mask_stride : nullptr; };
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4)
    exponentiate_together<4>(x + r * stride, stride, count, splat(scale), mask_of(r), mask_stride, sums + r);
  for (; r < rows; ++r)
    exponentiate_together<1>(x + r * stride, stride, count, splat(scale), mask_of(r), mask_stride, sums + r);
}

void divide_rows(float* x, int64_t stride, int64_t rows, int64_t count, const float* divisors) {
  for (int64_t r = 0; r < rows; ++r, x += stride) {
    const Vec factor = splat(1 / divisors[r]);
    for_each_vector(count,
                    [=](int64_t i, auto access) STROP_LAMBDA { access.store(access.load(x + i) * factor, x + i); });
  }
}

void fill_rows(Kernels& kernels) {
  kernels.transpose = transpose;
  kernels.spread = spread;
  kernels.blend = blend;
  kernels.fold_rows = fold_rows;
  kernels.fold = fold;
  kernels.dots = dots;
  kernels.moments = moments;
  kernels.normalise = normalise;
  kernels.exponentiate = exponentiate;
  kernels.exponentiate_rows = exponentiate_rows;
  kernels.divide_rows = divide_rows;
}

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_rows);
void install_rows(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_rows)(kernels); }

}  // namespace strop::cpu
#endif
