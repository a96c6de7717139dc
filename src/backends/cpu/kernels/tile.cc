// The microkernel. Matrix products, convolutions, attention and recurrent cells are loops round it.

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/tile.cc"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3
// Highway's targets do not follow these two extensions, so they are checked here and used through inline assembly.
constexpr bool kMayHaveDotProducts = true;
bool has_integer_dot_product() { return __builtin_cpu_supports("avx512vnni"); }
bool has_bf16_dot_product() { return __builtin_cpu_supports("avx512bf16"); }
#else
constexpr bool kMayHaveDotProducts = false;
[[maybe_unused]] bool has_integer_dot_product() { return false; }
[[maybe_unused]] bool has_bf16_dot_product() { return false; }
#endif

/// How lanes are multiplied and added.
enum class Step { kFloat, kPairs, kBytes, kPairsInOne, kBytesInOne, kBF16 };

/// For `Step::kBytes`, the operands are pairs of bytes that have been widened.
template <Step kStep>
HWY_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
  if constexpr (kStep == Step::kFloat) sum = hn::MulAdd(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  if constexpr (kStep == Step::kPairsInOne) asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (kStep == Step::kBytesInOne) asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  if constexpr (kStep == Step::kBF16) asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#endif
  if constexpr (kStep == Step::kPairs || kStep == Step::kBytes) {
    const auto x = hn::BitCast(I32(), a);
    const auto y = hn::BitCast(I32(), b);
#if HWY_TARGET == HWY_SCALAR
    const auto low = [](auto pair) { return hn::ShiftRight<16>(hn::ShiftLeft<16>(pair)); };
    const auto products = low(x) * low(y) + hn::ShiftRight<16>(x) * hn::ShiftRight<16>(y);
#else
    const hn::Repartition<int16_t, I32> halves;
    auto odd = hn::Zero(I32());
    const auto even =
        hn::ReorderWidenMulAccumulate(I32(), hn::BitCast(halves, x), hn::BitCast(halves, y), hn::Zero(I32()), odd);
    const auto products = hn::RearrangeToOddPlusEven(even, odd);
#endif
    sum = hn::BitCast(F32(), hn::BitCast(I32(), sum) + products);
#if HWY_TARGET <= HWY_SSE4
    asm("" : "+v"(sum.raw));  // Without this, GCC copies and spills integer accumulators.
#endif
  }
  return sum;
}

/// The even or the odd bytes of each lane, as a pair of int16. Multiplying bytes directly would saturate on AVX2.
template <bool kSigned>
HWY_INLINE Vec widen_bytes(Vec v, bool odd) {
  const auto word = hn::BitCast(I32(), v);
#if HWY_TARGET == HWY_SCALAR
  const auto pair = hn::And(odd ? hn::ShiftRight<8>(word) : word, hn::Set(I32(), 0x00FF00FF));
  const auto signs = hn::And(pair, hn::Set(I32(), kSigned ? 0x00800080 : 0));
  return hn::BitCast(F32(), hn::Or(pair, signs * hn::Set(I32(), 0x1FE)));
#else
  const hn::Repartition<std::conditional_t<kSigned, int16_t, uint16_t>, I32> halves;
  const auto pair = hn::BitCast(halves, word);
  return hn::BitCast(F32(), hn::ShiftRight<8>(odd ? pair : hn::ShiftLeft<8>(pair)));
#endif
}

/// Hides where a pointer came from. GCC would otherwise keep every address of the tile through the inner loop, and
/// spill the row pointers for them.
template <typename T>
HWY_INLINE T* opaque(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

template <int kVectors, int kRows>
HWY_INLINE void prefetch_rows(const float* row, int64_t stride) {
  STROP_UNROLL
  for (int i = 0; i < kRows; ++i, row += stride) {
    row = opaque(row);
    STROP_UNROLL
    for (int j = 0; j < kVectors; ++j) __builtin_prefetch(row + j * kLanes);
  }
}

template <Step kStep, int kVectors, int kRows>
void tile(const Tile& t) {
  const bool scaled = (kStep == Step::kPairs || kStep == Step::kPairsInOne) && t.scaled;
  const Part tail(t.columns - (kVectors - 1) * kLanes);
  const auto load = [&](const float* row, int j) STROP_LAMBDA {
    return j + 1 < kVectors ? Whole().load(row + j * kLanes) : tail.load(row + j * kLanes);
  };
  Vec sums[kRows][kVectors];
  const auto for_each_sum = [&](const auto& action) STROP_LAMBDA {
    STROP_UNROLL
    for (int i = 0; i < kRows; ++i) {
      STROP_UNROLL
      for (int j = 0; j < kVectors; ++j) action(i, j, sums[i][j]);
    }
  };

  if (t.accumulate) {
    const Tile& start = *opaque(&t);
    for_each_sum([&](int i, int j, Vec& sum) STROP_LAMBDA { sum = load(start.c + i * start.c_stride, j); });
  } else if (t.epilogue.bias != nullptr) {
    for_each_sum([&](int, int j, Vec& sum) STROP_LAMBDA { sum = load(t.epilogue.bias, j); });
  } else {
    for_each_sum([&](int, int, Vec& sum) STROP_LAMBDA { sum = zero(); });
  }

  // What the end of the tile writes and reads has the whole sum's time to arrive.
  prefetch_rows<kVectors, kRows>(t.c, t.c_stride);
  if (t.epilogue.residual != nullptr) prefetch_rows<kVectors, kRows>(t.epilogue.residual, t.epilogue.residual_stride);

  const float* b = t.b;
  uintptr_t prefetch = t.prefetch;
  const int64_t prefetch_step = t.prefetch_step;
  const int64_t depth = t.depth;
  for (int64_t tap = 0; tap < t.taps; ++tap) {
    const float* a[kRows];
    STROP_UNROLL
    for (int i = 0; i < kRows; ++i) a[i] = t.rows[tap * t.row_pitch + i];
    // While integer sums fill the registers, the float ones wait in memory.
    alignas(64) float waiting[kRows][kVectors][kLanes];
    if (scaled) {
      for_each_sum([&](int i, int j, Vec& sum) STROP_LAMBDA {
        Whole().store(sum, waiting[i][j]);
        sum = zero();
      });
      asm("" : : "r"(waiting) : "memory");
    }
    const auto step = [&](int64_t k) STROP_LAMBDA {
      STROP_UNROLL
      for (int half = 0; half < (kStep == Step::kBytes ? 2 : 1); ++half) {
        Vec weights[kVectors];
        STROP_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          weights[j] = Whole().load(b + j * kLanes);
          if constexpr (kStep == Step::kBytes) weights[j] = widen_bytes<true>(weights[j], half == 1);
        }
        for_each_sum([&](int i, int j, Vec& sum) STROP_LAMBDA {
          const Vec x = splat(a[i][k]);
          sum = multiply_add<kStep>(kStep == Step::kBytes ? widen_bytes<false>(x, half == 1) : x, weights[j], sum);
        });
        if constexpr (kStep == Step::kBytes) asm("" : : : "memory");  // Loading again is cheaper than spilling.
      }
      b += kVectors * kLanes;
    };
    int64_t k = 0;
    // A step of two vectors is too short to carry the loop and the prefetches by itself.
    for (; HWY_TARGET == HWY_AVX2 && kStep == Step::kFloat && k + 4 <= depth; k += 4, prefetch += 4 * prefetch_step) {
      __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      STROP_UNROLL
      for (int i = 0; i < 4; ++i) step(k + i);
    }
    // Where rows lie end to end, the next tile's follow this one's. They are too short for the hardware to find.
    const auto next_rows = reinterpret_cast<uintptr_t>(a[kRows - 1] + depth);
    for (; k < depth; ++k, prefetch += prefetch_step) {
      if constexpr (kVectors > 1) {  // A narrower tile has no load to spare.
        __builtin_prefetch(reinterpret_cast<const void*>(next_rows + k * kRows * sizeof(float)));
        __builtin_prefetch(reinterpret_cast<const void*>(prefetch), 0, 2);
      }
      step(k);
    }
    if (scaled) {
      for_each_sum([&](int i, int j, Vec& sum) STROP_LAMBDA {
        const Vec product = hn::ConvertTo(F32(), hn::BitCast(I32(), sum)) * Whole().load(b + j * kLanes);
        sum = hn::MulAdd(product, splat(a[i][depth]), Whole().load(waiting[i][j]));
      });
      b += kVectors * kLanes;
    }
  }

  const Tile& end = *opaque(&t);
  const InRegisters quick(end.epilogue);
  if (end.last) {
    if (const float* residual = end.epilogue.residual) {
      for_each_sum([&](int i, int j, Vec& sum)
                       STROP_LAMBDA { sum = sum + load(residual + i * end.epilogue.residual_stride, j); });
    }
    if (quick.clamps) for_each_sum([&](int, int, Vec& sum) STROP_LAMBDA { sum = clamp(sum, quick.low, quick.high); });
  }
  float* const c = end.c;
  const int64_t c_stride = end.c_stride;
  for_each_sum([&](int i, int j, Vec& sum) STROP_LAMBDA {
    float* to = c + i * c_stride + j * kLanes;
    j + 1 < kVectors ? Whole().store(sum, to) : tail.store(sum, to);
  });
}

template <int kColumns>
void dot_columns(const Tile& t, int64_t rows, int64_t column_stride, int64_t first) {
  Vec sums[kTileRows][kColumns];
  STROP_UNROLL
  for (int i = 0; i < kTileRows * kColumns; ++i) sums[i / kColumns][i % kColumns] = zero();
  const float* b = t.b + first * column_stride;
  for (int64_t tap = 0; tap < t.taps; ++tap, b += t.depth) {
    const float* a[kTileRows];
    STROP_UNROLL
    for (int64_t i = 0; i < kTileRows; ++i) a[i] = t.rows[tap * t.row_pitch + std::min(i, rows - 1)];
    for_each_vector(t.depth, [&](int64_t k, auto access) STROP_LAMBDA {
      Vec weights[kColumns];
      STROP_UNROLL
      for (int j = 0; j < kColumns; ++j) weights[j] = access.load(b + j * column_stride + k);
      STROP_UNROLL
      for (int i = 0; i < kTileRows; ++i) {
        const Vec x = access.load(a[i] + k);
        STROP_UNROLL
        for (int j = 0; j < kColumns; ++j) sums[i][j] = hn::MulAdd(x, weights[j], sums[i][j]);
      }
    });
  }
  STROP_UNROLL
  for (int i = 0; i < kTileRows; ++i) {
    if (i >= rows) break;
    float* c = t.c + i * t.c_stride + first;
    const float* start = t.accumulate ? c : t.epilogue.bias != nullptr ? t.epilogue.bias + first : nullptr;
    STROP_UNROLL
    for (int j = 0; j < kColumns; ++j) c[j] = sum_of_lanes(sums[i][j]) + (start != nullptr ? start[j] : 0);
  }
}

void thin_tile(const Tile& t, int64_t rows, int64_t column_stride) {
  int64_t first = 0;
  for (; first + kPanelVectors <= t.columns; first += kPanelVectors)
    dot_columns<kPanelVectors>(t, rows, column_stride, first);
  for (; first + 2 <= t.columns; first += 2) dot_columns<2>(t, rows, column_stride, first);
  if (first < t.columns) dot_columns<1>(t, rows, column_stride, first);
}

double multiply_add_loop(int64_t steps) {
  constexpr int kChains = 12;
  Vec sums[kChains];
  STROP_UNROLL
  for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i + steps));
  for (int64_t step = 0; step < steps; ++step) {
    STROP_UNROLL
    for (Vec& sum : sums) sum = hn::MulAdd(sum, splat(0.5F), splat(0.25F));
  }
  Vec total = zero();
  STROP_UNROLL
  for (const Vec& sum : sums) total = total + sum;
  [[maybe_unused]] const volatile float result = sum_of_lanes(total);
  return 2.0 * kChains * kLanes * static_cast<double>(steps);
}

template <Step kStep, int kIndex = 0>
void list_tiles(Kernels& kernels, Arithmetic arithmetic) {
  constexpr int kVectors = kIndex / kTileRows + 1;
  constexpr int kRows = kIndex % kTileRows + 1;
  if constexpr (kVectors <= kPanelVectors && (kStep <= Step::kBytes || kMayHaveDotProducts)) {
    kernels.tile[static_cast<size_t>(arithmetic)][kVectors - 1][kRows - 1] = tile<kStep, kVectors, kRows>;
    list_tiles<kStep, kIndex + 1>(kernels, arithmetic);
  }
}

void fill_tiles(Kernels& kernels) {
  kernels.lanes = kLanes;
  kernels.thin_tile = thin_tile;
  kernels.panel_vectors = kPanelVectors;
  kernels.multiply_add_loop = multiply_add_loop;
  list_tiles<Step::kFloat>(kernels, Arithmetic::kF32);
  for (const Arithmetic pairs : {Arithmetic::kI16Pairs, Arithmetic::kScaledI16Pairs}) {
    has_integer_dot_product() ? list_tiles<Step::kPairsInOne>(kernels, pairs)
                              : list_tiles<Step::kPairs>(kernels, pairs);
  }
  has_integer_dot_product() ? list_tiles<Step::kBytesInOne>(kernels, Arithmetic::kBytes)
                            : list_tiles<Step::kBytes>(kernels, Arithmetic::kBytes);
  if (has_bf16_dot_product()) list_tiles<Step::kBF16>(kernels, Arithmetic::kBF16Pairs);
}

}  // namespace

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace strop::cpu {

HWY_EXPORT(fill_tiles);
void install_tiles(Kernels& kernels) { HWY_DYNAMIC_DISPATCH(fill_tiles)(kernels); }

}  // namespace strop::cpu
#endif
