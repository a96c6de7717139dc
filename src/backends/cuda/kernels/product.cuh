// A product in tiles. Stages of both factors stream through shared memory, and the sums then pass through it too, so
// that each thread finishes a run of neighbouring columns.
#pragma once

#include "factors.cuh"
#include "mma.cuh"

/// How the blocks of one tile, along `blockIdx.y`, share its depth.
struct Sharing {
  Idx parts, stages_per_part;
  /// Room for each block's sums, and a counter for each tile.
  float* partial_sums;
  i32* counters;
};

/// `T` is f16, bf16 or tf32 for tensor cores, and float for plain arithmetic. A block's warps form a grid of
/// `kWarpsDown` by `kWarpsAcross` by `kSlices`, the last along the depth. A stage is `kChunks` deep.
template <typename T, int kRows, int kColumns, int kWarpsDown, int kWarpsAcross, int kSlices, int kChunks, int kStages>
class Tile {
 public:
  /// `op.finish` takes `kTogether` runs of `kRun` columns, which are `kThreads * kRun / kColumns` rows apart.
  template <int kRun, int kTogether, bool kHasWeights, bool kShared, typename Op>
  static INLINE void compute(const Op& op, const Extent& extent, const Sharing& sharing) {
    const Idx across = pieces_of(extent.columns, kColumns);
    const Idx down = pieces_of(extent.rows, kRows);
    const Idx band = quotient(blockIdx.x, across);
    Place place{quotient(band, down), remainder_of(band, down) * kRows, remainder_of(blockIdx.x, across) * kColumns, 0,
                pieces_of(extent.chunks, kChunks)};
    if constexpr (kShared) {
      place.first_stage = Idx(blockIdx.y) * sharing.stages_per_part;
      place.stages = smaller(place.stages - place.first_stage, sharing.stages_per_part);
    }
    Sums sums = {};
    accumulate<kHasWeights>(op, place, sums);
    __syncthreads();
    deposit(sums);
    __syncthreads();
    if constexpr (kShared) {
      if (!gather_parts(sharing)) return;
    }
    finish<kRun, kTogether, kShared ? 1 : kSlices>(op, place);
  }

 private:
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross * kSlices;
  static constexpr int kWarpRows = kRows / kWarpsDown;
  static constexpr int kWarpColumns = kColumns / kWarpsAcross;
  static constexpr int kWarpChunks = kChunks / kSlices;
  static constexpr int kLineBytes = 16 * kChunks;
  static constexpr int kStageBytes = (kRows + kColumns) * kLineBytes;
  static constexpr int kLinesPerCopy = kThreads / kChunks;
  /// Of the deposited sums. The gap puts the rows of a fragment in different banks.
  static constexpr int kPitch = kColumns + 8;
  static_assert(kWarpRows % 16 == 0 && kWarpColumns % 16 == 0 && kWarpChunks % 2 == 0 && kStages >= 2);
  static_assert(kLinesPerCopy % 8 == 0 && kRows % kLinesPerCopy == 0 && kColumns % kLinesPerCopy == 0);

  using Sums = float[kWarpRows / 16][kWarpColumns / 8][4];
  using Quad = Pack<float, 4>;

  struct Place {
    Idx batch, row, column, first_stage, stages;
  };

  static INLINE u8* memory() {
    extern __shared__ __align__(128) u8 tile_memory[];
    return tile_memory;
  }
  static INLINE u32 lane() { return threadIdx.x % 32; }
  static INLINE u32 warp_column() { return threadIdx.x / 32 % kWarpsAcross * kWarpColumns; }
  static INLINE u32 warp_row() { return threadIdx.x / (32 * kWarpsAcross) % kWarpsDown * kWarpRows; }
  static INLINE u32 slice() { return threadIdx.x / (32 * kWarpsAcross * kWarpsDown) % kSlices; }

  /// A stage has a line for each row, and then one for each column. The same chunk of eight lines in a row lies in
  /// eight different groups of banks.
  static INLINE u32 offset_of(u32 line, u32 chunk) {
    return line * kLineBytes + (chunk ^ (kChunks == 4 ? line / 2 % 4 : line % 8)) * 16;
  }

  template <bool kLeft, typename Op>
  static INLINE void fetch(const Op& op, const Place& place, Idx stage, u32 slot) {
    const u32 line = threadIdx.x / kChunks;
    const Idx chunk = (place.first_stage + stage) * kChunks + threadIdx.x % kChunks;
    u8* to = memory() + slot + offset_of((kLeft ? 0 : kRows) + line, threadIdx.x % kChunks);
#pragma unroll
    for (int i = 0; i < (kLeft ? kRows : kColumns); i += kLinesPerCopy) {
      const Chunk from = kLeft ? op.left(place.batch, place.row + line + i, chunk)
                               : op.right(place.batch, place.column + line + i, chunk);
      copy_async(to + i * kLineBytes, from.address, from.exists);
    }
  }

  /// Fetches the first stages of the weights. One block for each column of tiles brings the rest into the L2 cache.
  template <typename Op>
  static INLINE void fetch_weights(const Op& op, const Place& place) {
    int stage = 0;
#pragma unroll 1
    do {
      fetch<false>(op, place, stage, stage * kStageBytes);
    } while (++stage < smaller<Idx>(kStages - 1, place.stages));
    if (place.row != 0) return;
    constexpr int kChunksPerCacheLine = 8;
#pragma unroll 1
    for (Idx chunk = stage * kChunks + threadIdx.x / kColumns * kChunksPerCacheLine; chunk < place.stages * kChunks;
         chunk += kThreads / kColumns * kChunksPerCacheLine)
      prefetch(op.right(place.batch, place.column + threadIdx.x % kColumns, place.first_stage * kChunks + chunk));
  }

  template <bool kHasWeights, typename Op>
  static INLINE void accumulate(const Op& op, const Place& place, Sums& sums) {
    if constexpr (kHasWeights) fetch_weights(op, place);
    take_turn();
    // There is always a first stage. The compiler then keeps its arithmetic on rows and columns for all the others.
    int ahead = 0;
#pragma unroll 1
    do {
      fetch<true>(op, place, ahead, ahead * kStageBytes);
      if constexpr (!kHasWeights) fetch<false>(op, place, ahead, ahead * kStageBytes);
      commit_copies();
    } while (++ahead < smaller<Idx>(kStages - 1, place.stages));
    for (; ahead < kStages - 1; ++ahead) commit_copies();

    u32 full = 0;
    u32 free = (kStages - 1) * kStageBytes;
#pragma unroll 1
    for (Idx stage = 0; stage < place.stages; ++stage) {
      await_copies<kStages - 2>();
      __syncthreads();
      if (stage + (kStages - 1) < place.stages) {
        fetch<true>(op, place, stage + (kStages - 1), free);
        fetch<false>(op, place, stage + (kStages - 1), free);
      }
      commit_copies();
      if constexpr (kSame<T, float>) {
        multiply_plainly(memory() + full, sums);
      } else {
        multiply_on_tensor_cores(shared_address(memory()) + full, sums);
      }
      free = full;
      full = full == (kStages - 1) * kStageBytes ? 0 : full + kStageBytes;
    }
  }

  template <int kCount>
  static INLINE void load_fragments(u32 (&fragments)[kCount][4], u32 address) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      load_matrices(fragments[i], address + i * 16 * kLineBytes);
      if constexpr (kSame<T, tf32>) {
#pragma unroll
        for (u32& word : fragments[i]) word = round_to_tf32(word);
      }
    }
  }

  static INLINE void multiply_on_tensor_cores(u32 stage, Sums& sums) {
#pragma unroll
    for (int step = 0; step < kWarpChunks; step += 2) {
      const u32 chunk = slice() * kWarpChunks + step;
      u32 a[kWarpRows / 16][4], b[kWarpColumns / 16][4];
      load_fragments(a, stage + offset_of(warp_row() + lane() % 16, chunk + lane() / 16));
      load_fragments(b,
                     stage + offset_of(kRows + warp_column() + lane() / 16 * 8 + lane() % 8, chunk + lane() / 8 % 2));
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j) {
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) mma<T>(sums[i][j], a[i], b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      }
    }
  }

  /// Each thread has the sums that tensor cores would give it.
  static INLINE void multiply_plainly(const u8* stage, Sums& sums) {
    const auto read = [&](u32 line, u32 chunk, int eights) {
      return load<4>(reinterpret_cast<const float*>(stage + offset_of(line, chunk) + eights * 8 * kLineBytes));
    };
#pragma unroll 1
    for (int step = 0; step < kWarpChunks; ++step) {
      const u32 chunk = slice() * kWarpChunks + step;
      Quad a[kWarpRows / 8];
#pragma unroll
      for (int i = 0; i < kWarpRows / 8; ++i) a[i] = read(warp_row() + lane() / 4, chunk, i);
#pragma unroll
      for (int j = 0; j < kWarpColumns / 4; ++j) {
        const Quad b = read(kRows + warp_column() + lane() % 4 * 2 + j % 2, chunk, j / 2);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
#pragma unroll
          for (int i = 0; i < kWarpRows / 8; ++i) sums[i / 2][j / 2][i % 2 * 2 + j % 2] += a[i].lanes[k] * b.lanes[k];
        }
      }
    }
  }

  /// Every other 32 columns have their fours swapped, so that threads that read eight each do not meet in a bank.
  static INLINE float* deposited(u32 slice, u32 row, u32 column) {
    return reinterpret_cast<float*>(memory()) + (slice * kRows + row) * kPitch + (column ^ (column >> 3 & 4));
  }

  static INLINE void deposit(const Sums& sums) {
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      float* to = deposited(slice(), warp_row() + lane() / 4, warp_column() + j * 8 + lane() % 4 * 2);
#pragma unroll
      for (int i = 0; i < kWarpRows / 8; ++i)
        store(to + i * 8 * kPitch, sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    }
  }

  template <int kCount>
  static INLINE void add(Pack<float, kCount>& sum, const Pack<float, kCount>& more) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum.lanes[i] += more.lanes[i];
  }

  template <int kCount, int kLayers>
  static INLINE Pack<float, kCount> total_at(u32 row, u32 column) {
    auto total = load<kCount>(deposited(0, row, column));
#pragma unroll
    for (int layer = 1; layer < kLayers; ++layer) add(total, load<kCount>(deposited(layer, row, column)));
    return total;
  }

  /// Whether this block is the last of its tile. It then holds the sums of all the parts, added in their own order, so
  /// the result does not depend on which block that is.
  static INLINE bool gather_parts(const Sharing& sharing) {
    constexpr int kQuads = kRows * kColumns / (4 * kThreads);
    constexpr int kRowsApart = 4 * kThreads / kColumns;
    const u32 row = threadIdx.x / (kColumns / 4);
    const u32 column = threadIdx.x % (kColumns / 4) * 4;
    const auto partial = [&](Idx part, int quad) {
      return sharing.partial_sums +
             (((Idx(blockIdx.x) * sharing.parts + part) * kQuads + quad) * kThreads + threadIdx.x) * 4;
    };
    const auto put = [](float* to, const Quad& x) { store(to, x.lanes[0], x.lanes[1], x.lanes[2], x.lanes[3]); };
#pragma unroll
    for (int i = 0; i < kQuads; ++i) put(partial(blockIdx.y, i), total_at<4, kSlices>(row + i * kRowsApart, column));
    __syncthreads();

    u32* arrival = reinterpret_cast<u32*>(memory()) + kColumns;  // In the first row's gap.
    if (threadIdx.x == 0) {
      __threadfence();
      // The last to arrive sets it back to zero.
      *arrival = atomicInc(reinterpret_cast<u32*>(sharing.counters) + blockIdx.x, sharing.parts - 1);
      __threadfence();
    }
    __syncthreads();
    if (*arrival != sharing.parts - 1) return false;

    Quad totals[kQuads] = {};
#pragma unroll(kQuads <= 4 ? 4 : 2)
    for (Idx part = 0; part < sharing.parts; ++part) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) add(totals[i], load<4>(partial(part, i)));
    }
#pragma unroll
    for (int i = 0; i < kQuads; ++i) put(deposited(0, row + i * kRowsApart, column), totals[i]);
    __syncthreads();
    return true;
  }

  template <int kRun, int kTogether, int kLayers, typename Op>
  static INLINE void finish(const Op& op, const Place& place) {
    constexpr int kRunsPerRow = kColumns / kRun;
    constexpr int kRowsApart = kThreads / kRunsPerRow;
    constexpr int kPiece = kRun < 4 ? kRun : 4;
    static_assert(kRows % (kRowsApart * kTogether) == 0);
    const u32 run = threadIdx.x % kRunsPerRow;
#pragma unroll 1
    for (u32 row = threadIdx.x / kRunsPerRow; row < kRows; row += kRowsApart * kTogether) {
      float results[kTogether][kRun];
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
#pragma unroll
        for (int first = 0; first < kRun; first += kPiece) {
          const auto piece = total_at<kPiece, kLayers>(row + i * kRowsApart, run * kRun + first);
#pragma unroll
          for (int j = 0; j < kPiece; ++j) results[i][first + j] = piece.lanes[j];
        }
      }
      op.finish(place.batch, place.row + row, quotient(place.column, kRun) + run, results);
    }
  }
};
