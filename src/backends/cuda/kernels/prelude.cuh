// What every generated kernel stands on. It includes none of NVIDIA's headers, which would have to be found at run
// time, and would take longer to compile than most kernels.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#if WIDE_INDICES
using Idx = i64;
using UnsignedIdx = u64;
#else
using Idx = i32;
using UnsignedIdx = u32;
#endif

#define INLINE __device__ __forceinline__

// A number that follows from shapes. A kernel for a range of shapes has fields at `SIZES` in place of some.
#define N(value) Idx(value)
#define SIZES

/// Lets the next kernel be set up while this one runs, and waits until the one before has finished.
INLINE void take_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Asks for memory to be brought into the L2 cache.
INLINE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

INLINE void prefetch_whole(const void* buffer, u32 bytes) {
  constexpr u32 kLineBytes = 128;
#pragma unroll 1
  for (u32 first = threadIdx.x * kLineBytes; first < bytes; first += blockDim.x * kLineBytes)
    prefetch(static_cast<const u8*>(buffer) + first);
}

/// A kernel overloads this for its small weights, such as a bias. They then arrive while the kernel before is running.
template <typename Op>
INLINE void prefetch_weights(const Op&) {}

// A template that has work which depends on no other kernel empties this, and takes its turn itself.
#define BEFORE_RUN take_turn()

#define KERNEL(...)                                                               \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) kernel(const Op op) { \
    if (blockIdx.x == 0) prefetch_weights(op);                                    \
    BEFORE_RUN;                                                                   \
    op.run();                                                                     \
  }

template <typename A, typename B>
constexpr bool kSame = false;
template <typename A>
constexpr bool kSame<A, A> = true;
template <typename T>
constexpr bool kIsFloat = kSame<T, float> || kSame<T, double>;
template <typename T>
constexpr bool kIsSigned = T(-1) < T(0);

INLINE float infinity() { return __int_as_float(0x7f800000); }
INLINE float not_a_number() { return __int_as_float(0x7fc00000); }

// Unsigned division takes fewer instructions.
INLINE Idx quotient(Idx a, Idx b) { return UnsignedIdx(a) / UnsignedIdx(b); }
INLINE Idx remainder_of(Idx a, Idx b) { return UnsignedIdx(a) % UnsignedIdx(b); }
INLINE bool is_within(Idx a, Idx count) { return UnsignedIdx(a) < UnsignedIdx(count); }

INLINE void report(i64* fault, i64 value) {
  fault[0] = 1;
  fault[1] = value;
}

// The 16-bit floats are only stored. Arithmetic is in f32.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename T>
INLINE T widen(T x) {
  return x;
}
INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }

/// As ONNX's Cast: a float is truncated to an integer, which then wraps.
template <typename To, typename From>
INLINE To convert(From x) {
  if constexpr (kSame<To, f16>) {
    f16 narrow;
    if constexpr (kSame<From, double>) {
      asm("cvt.rn.f16.f64 %0, %1;" : "=h"(narrow.bits) : "d"(x));
    } else {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
    }
    return narrow;
  } else if constexpr (kSame<To, bf16>) {
    bf16 narrow;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(float(x)));
#else
    const u32 bits = __float_as_uint(float(x));
    narrow.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return narrow;
  } else if constexpr (kIsFloat<From> && !kIsFloat<To> && !kSame<To, bool>) {
    if (x != x) return 0;
    return kSame<To, u64> && x > 0 ? To(u64(x)) : To(i64(x));
  } else {
    return To(x);
  }
}

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T lanes[kCount];
};

/// The word that moves `kBytes` in one instruction.
template <int kBytes>
struct alignas(kBytes) Bits {
  u32 words[kBytes / 4];
};
template <>
struct Bits<2> {
  u16 word;
};
template <>
struct Bits<1> {
  u8 word;
};

template <typename To, typename From>
INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// Zeros unless `wanted`.
template <int kCount, typename T>
INLINE Pack<T, kCount> load(const T* from, bool wanted = true) {
  Bits<sizeof(T)* kCount> bits = {};
  if (wanted) bits = *reinterpret_cast<const decltype(bits)*>(from);
  return bit_cast<Pack<T, kCount>>(bits);
}

template <typename T, typename... Values>
INLINE void store(T* to, Values... values) {
  const Pack<T, sizeof...(values)> pack = {{convert<T>(values)...}};
  *reinterpret_cast<Bits<sizeof pack>*>(to) = bit_cast<Bits<sizeof pack>>(pack);
}

/// Both pass NaN on, as the CPU does.
template <typename T>
INLINE T larger(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b > a || b != b ? b : a;
}
template <typename T>
INLINE T smaller(T a, T b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b < a || b != b ? b : a;
}
