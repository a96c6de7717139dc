// How the threads that share a line combine what each has gathered.
#pragma once

#include "functions.cuh"

#define COMBINATION(Name, expression) \
  struct Name {                       \
    template <typename T>             \
    static INLINE T of(T a, T b) {    \
      return expression;              \
    }                                 \
  }

COMBINATION(Sum, plus(a, b));
COMBINATION(Product, times(a, b));
COMBINATION(Largest, larger(a, b));
COMBINATION(Smallest, smaller(a, b));
// These give NaN only if both are.
COMBINATION(LargestNumber, fmax(a, b));
COMBINATION(SmallestNumber, fmin(a, b));

/// Gives all the `kTeam` threads of a team, which are `kStride` apart, the combination of their totals. The whole block
/// calls it. Each call has its own `kSerial` and so its own shared memory, which saves a barrier.
template <typename How, int kThreads, int kTeam, int kStride, int kSerial, typename T, int kCount>
INLINE void share_totals(T (&totals)[kCount]) {
  constexpr int kSpan = kTeam * kStride;
#pragma unroll
  for (int distance = kStride; distance < (kSpan < 32 ? kSpan : 32); distance *= 2) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) totals[i] = How::of(totals[i], T(__shfl_xor_sync(~0u, +totals[i], distance)));
  }
  if constexpr (kSpan > 32) {
    __shared__ T by_warp[kCount][kThreads / 32][kStride];
    const int column = threadIdx.x % kStride;
    const int first = threadIdx.x / kSpan * (kSpan / 32);
    if (threadIdx.x % 32 < kStride) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) by_warp[i][threadIdx.x / 32][column] = totals[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      totals[i] = by_warp[i][first][column];
#pragma unroll
      for (int warp = 1; warp < kSpan / 32; ++warp) totals[i] = How::of(totals[i], by_warp[i][first + warp][column]);
    }
  }
}

/// How many of the `count` positions `start`, `start + step` and so on lie from 0 to `size - 1`.
INLINE Idx taps_within(Idx start, Idx step, Idx count, Idx size) {
  const auto taps_below = [&](Idx bound) { return bound > start ? smaller(count, (bound - start - 1) / step + 1) : 0; };
  return taps_below(size) - taps_below(0);
}
