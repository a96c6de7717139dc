// A product without shared memory: for a few rows, where reading the weights takes all the time, and for the types that
// have no tiles.
#pragma once

#include "factors.cuh"

/// `kLanes` neighbouring threads share the depth of one column of `kRows` rows.
template <typename T, typename Sum, int kRows, int kLanes, bool kHasWeights, typename Op>
INLINE void multiply_thin(const Op& op, const Extent& extent) {
  constexpr int kCount = 16 / sizeof(T);
  constexpr int kChunksPerLine = 8;
  const int lane = threadIdx.x % kLanes;
  const Idx team = Idx(blockIdx.x) * (blockDim.x / kLanes) + threadIdx.x / kLanes;
  const Idx column = remainder_of(team, extent.columns);
  const Idx band = quotient(team, extent.columns);
  const Idx row = remainder_of(band, pieces_of(extent.rows, kRows)) * kRows;
  const Idx batch = quotient(band, pieces_of(extent.rows, kRows));
  const bool has_work = batch < extent.batches;

  if (kHasWeights && has_work && row == 0) {
#pragma unroll 1
    for (Idx chunk = lane * kChunksPerLine; chunk < extent.chunks; chunk += kLanes * kChunksPerLine)
      prefetch(op.right(batch, column, chunk));
  }
  take_turn();

  const auto read = [](const Chunk& chunk) { return load<kCount>(static_cast<const T*>(chunk.address), chunk.exists); };
  Sum sums[kRows][1] = {};
  if (has_work) {
#pragma unroll(kRows == 1 ? 4 : 1)
    for (Idx chunk = lane; chunk < extent.chunks; chunk += kLanes) {
      const auto right = read(op.right(batch, column, chunk));
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const auto left = read(op.left(batch, row + i, chunk));
#pragma unroll
        for (int k = 0; k < kCount; ++k) sums[i][0] += Sum(widen(left.lanes[k])) * Sum(widen(right.lanes[k]));
      }
    }
  }
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) sums[i][0] += __shfl_xor_sync(~0u, sums[i][0], distance);
  }
  if (has_work && lane == 0) op.finish(batch, row, column, sums);
}
