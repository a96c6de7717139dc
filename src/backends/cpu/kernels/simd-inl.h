// Vector types and memory access that all kernels share. Highway includes this once for each instruction set.

#if defined(STROP_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef STROP_SIMD_INL_H
#undef STROP_SIMD_INL_H
#else
#define STROP_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"

#ifndef STROP_UNROLL
#define STROP_UNROLL _Pragma("GCC unroll 32")
#define STROP_LAMBDA HWY_ATTR __attribute__((always_inline))
#endif

HWY_BEFORE_NAMESPACE();
namespace strop::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using F32 = hn::ScalableTag<float>;
using I32 = hn::ScalableTag<int32_t>;
using Bytes = hn::Rebind<uint8_t, F32>;
using Vec = hn::Vec<F32>;
inline constexpr int kLanes = static_cast<int>(hn::MaxLanes(F32()));
static_assert(kLanes <= kMaxLanes);
// Six rows of four vectors take 24 of 32 registers, and six rows of two take 12 of 16.
inline constexpr int kPanelVectors = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

/// Adding this to a small float rounds it to an integer, which it leaves in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

HWY_INLINE Vec splat(float x) { return hn::Set(F32(), x); }
HWY_INLINE Vec zero() { return hn::Zero(F32()); }

/// Access to whole vectors.
struct Whole {
  HWY_INLINE Vec load(const float* from) const { return hn::LoadU(F32(), from); }
  HWY_INLINE void store(Vec v, float* to) const { hn::StoreU(v, F32(), to); }
  HWY_INLINE Vec pad(Vec v, Vec /*filler*/) const { return v; }

  HWY_INLINE hn::Vec<I32> load_bytes(const uint8_t* from) const {
    return hn::PromoteTo(I32(), hn::LoadU(Bytes(), from));
  }
  /// The low byte of each lane.
  HWY_INLINE void store_bytes(hn::Vec<I32> v, uint8_t* to) const {
#if HWY_TARGET == HWY_AVX3
    hn::StoreU(hn::Vec<Bytes>{_mm512_cvtepi32_epi8(v.raw)}, Bytes(), to);
#else
    hn::StoreU(hn::TruncateTo(Bytes(), hn::BitCast(hn::RebindToUnsigned<I32>(), v)), Bytes(), to);
#endif
  }
};

/// Access to the first lanes only. The others load as zero.
class Part {
 public:
  HWY_INLINE explicit Part(int64_t count) : mask_(hn::FirstN(F32(), count)), count_(count) {}

  HWY_INLINE Vec load(const float* from) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) return hn::MaskedLoad(mask_, F32(), from);
    if (count_ == kLanes) return Whole().load(from);
    float lanes[kLanes] = {};
    copy_lanes(from, lanes, count_);
    return Whole().load(lanes);
  }

  HWY_INLINE void store(Vec v, float* to) const {
    if constexpr (!HWY_MEM_OPS_MIGHT_FAULT) return hn::BlendedStore(v, mask_, F32(), to);
    if (count_ == kLanes) return Whole().store(v, to);
    float lanes[kLanes];
    Whole().store(v, lanes);
    copy_lanes(lanes, to, count_);
  }

#if HWY_TARGET == HWY_AVX3
  HWY_INLINE hn::Vec<I32> load_bytes(const uint8_t* from) const {
    return {_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(mask_.raw, from))};
  }
  HWY_INLINE void store_bytes(hn::Vec<I32> v, uint8_t* to) const {
    _mm_mask_storeu_epi8(to, mask_.raw, _mm512_cvtepi32_epi8(v.raw));
  }
#else
  HWY_INLINE hn::Vec<I32> load_bytes(const uint8_t* from) const {
    uint8_t lanes[kLanes] = {};
    copy_lanes(from, lanes, count_);
    return Whole().load_bytes(lanes);
  }
  HWY_INLINE void store_bytes(hn::Vec<I32> v, uint8_t* to) const {
    uint8_t lanes[kLanes];
    Whole().store_bytes(v, lanes);
    copy_lanes(lanes, to, count_);
  }
#endif

  /// `v`, with `filler` in the lanes that are not in use.
  HWY_INLINE Vec pad(Vec v, Vec filler) const { return hn::IfThenElse(mask_, v, filler); }

 private:
  /// A call to memcpy would make the caller spill every vector register.
  template <typename T>
  static HWY_INLINE void copy_lanes(const T* from, T* to, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(to + i, from + i, sizeof(T));
      asm("");  // Keeps the compiler from making it one.
    }
  }

  hn::Mask<F32> mask_;
  int64_t count_;
};

/// Calls `body(offset, access)` for each vector of `count` elements.
template <typename Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, Whole());
  if (i < count) body(i, Part(count - i));
}

// A NaN in `x` comes through these two. x86 gives that for free, by returning the second operand.
HWY_INLINE Vec at_least(Vec low, Vec x) {
  if constexpr (HWY_TARGET <= HWY_SSE4) return hn::Max(low, x);
  return hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE Vec at_most(Vec high, Vec x) {
  if constexpr (HWY_TARGET <= HWY_SSE4) return hn::Min(high, x);
  return hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE Vec clamp(Vec x, Vec low, Vec high) { return at_most(high, at_least(low, x)); }

// A NaN in either operand comes through these two.
HWY_INLINE Vec maximum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(a), a, at_least(a, b)); }
HWY_INLINE Vec minimum(Vec a, Vec b) { return hn::IfThenElse(hn::IsNaN(a), a, at_most(a, b)); }

HWY_INLINE float sum_of_lanes(Vec v) { return hn::GetLane(hn::SumOfLanes(F32(), v)); }

/// Defined in elementwise.cc.
void finish(const Epilogue& epilogue, float* c, int64_t stride, int64_t rows, int64_t columns);

/// The part of an epilogue that is cheap enough to do on accumulators: a first residual, and a clamp.
struct InRegisters {
  HWY_INLINE explicit InRegisters(const Epilogue& epilogue)
      : clamps(epilogue.activation.op == Op::kClamp),
        complete(fits_registers(epilogue)),
        low(splat(epilogue.activation.alpha)),
        high(splat(epilogue.activation.beta)) {}

  bool clamps;
  /// If not, the kernel stores the bare sums, and leaves all of it to `finish`.
  bool complete;
  Vec low;
  Vec high;
};

}  // namespace strop::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
