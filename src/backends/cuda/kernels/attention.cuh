// softmax(q @ kt * scale + mask) @ v in one pass over the keys, so that the scores never reach memory.
//
// Beside its sizes and attributes, `Op` has:
//   stage_q, stage_k, stage_v(batch, row, pack, to)  start to copy 16 bytes of a row to shared memory, zeros past an
//   edge mask(batch, row, pair, bias)                     the mask at two neighbouring keys, anything past an edge
//   write(batch, row, pack, results)                 finishes `kLanes` neighbouring results
#pragma once

#include "mma.cuh"

constexpr int kAttentionThreads = 128;

/// Has the block call `stage(row, pack)` once for each pack of a tile.
template <int kRows, int kPacks, typename Stage>
INLINE void stage_tile(const Stage& stage) {
#pragma unroll
  for (int first = 0; first < kRows * kPacks; first += kAttentionThreads) {
    const u32 i = first + threadIdx.x % kAttentionThreads;
    if (i < kRows * kPacks) stage(int(i / kPacks), int(i % kPacks));
  }
}

/// What is taken off the scores. While all are minus infinity, their weights have to be 0 and not NaN.
template <typename T>
INLINE T baseline(T peak) {
  return peak == -infinity() ? 0 : peak;
}

/// Writes a pack of sums of weighted values, of a row whose weights add up to `total`.
template <typename Op, typename T>
INLINE void write_normalised(const Op& op, Idx batch, Idx row, Idx pack, const T* sums, T total) {
  if (row >= op.rows() || pack * Op::kLanes >= op.width()) return;
  const T inverse = Op::kNanToZero && total == 0 ? 0 : 1 / total;
  T results[Op::kLanes];
#pragma unroll
  for (int i = 0; i < Op::kLanes; ++i) results[i] = Op::kNanToZero && total != total ? 0 : sums[i] * inverse;
  op.write(batch, row, pack, results);
}

INLINE float quick_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// On tensor cores. `kDepth` and `kWidth` are the head sizes, rounded up to 16. A warp has `kTiles` times 16 rows, and
/// takes `kKeys` keys at a time. `kSplits` warps have the same rows and different keys.
template <typename Op, typename T, int kDepth, int kWidth, int kTiles, int kKeys, int kSplits>
class TensorAttention {
 public:
  INLINE explicit TensorAttention(const Op& op) : op_(op) {
    const u32 row_blocks = (op.rows() + kBlockRows - 1) / kBlockRows;
    batch_ = blockIdx.x / row_blocks;
    first_row_ = Idx(blockIdx.x % row_blocks) * kBlockRows;
  }

  template <int kSharedBytes>
  INLINE void run() {
    static_assert(sizeof(Operands) <= kSharedBytes && sizeof(Partials) <= kSharedBytes);
    extern __shared__ Bits<16> memory[];
    Operands& operands = *reinterpret_cast<Operands*>(memory);
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) peaks_[row] = -infinity();
    stage_tile<kBlockRows, kDepth / 8>(
        [&](int row, int pack) { op_.stage_q(batch_, first_row_ + row, pack, &operands.q[row][8 * pack]); });
    stage_keys(operands.stages[0], 0);
    int current = 0;
#pragma unroll 1
    for (Idx first = 0; first < op_.keys(); first += kBlockKeys, current ^= 1) {
      const Idx own_first = first + split_ * kKeys;
      // Its latency passes with that of the copies.
      Scores bias;
      if constexpr (Op::kHasMask) load_mask(bias, own_first);
      await_copies<0>();
      __syncthreads();
      if (first + kBlockKeys < op_.keys()) stage_keys(operands.stages[current ^ 1], first + kBlockKeys);
      if (first_row_ + warp_row_ >= op_.rows() || own_first >= op_.keys()) continue;
      Scores scores = {};
      multiply_keys(scores, operands, operands.stages[current]);
      scale_and_mask(scores, bias, own_first);
      turn_into_weights(scores);
      add_values(scores, operands.stages[current]);
    }
    __syncthreads();
    Partials& partials = *reinterpret_cast<Partials*>(memory);
    publish(partials);
    __syncthreads();
    merge_and_write(partials);
  }

 private:
  static constexpr int kBlockRows = kAttentionThreads / 32 / kSplits * kTiles * 16;
  static constexpr int kBlockKeys = kSplits * kKeys;
  static constexpr float kLog2E = 1.44269504088896340736f;
  // Without a mask, the scores are kept in units of log 2. With one, that could overflow.
  static constexpr float kToBinary = Op::kHasMask ? kLog2E : 1;

  using Scores = float[kTiles][kKeys / 8][4];

  // The padding puts the rows that a warp touches at once in different banks.
  struct Stage {
    T k[kBlockKeys][kDepth + 8];
    T v[kBlockKeys][kWidth + 8];
  };
  struct Operands {
    T q[kBlockRows][kDepth + 8];
    Stage stages[2];
  };
  /// The padding of a row holds its peak and its total.
  using Partials = float[kSplits][kBlockRows][kWidth + 8];

  INLINE void stage_keys(Stage& stage, Idx first) const {
    stage_tile<kBlockKeys, kDepth / 8>(
        [&](int key, int pack) { op_.stage_k(batch_, first + key, pack, &stage.k[key][8 * pack]); });
    stage_tile<kBlockKeys, kWidth / 8>(
        [&](int key, int pack) { op_.stage_v(batch_, first + key, pack, &stage.v[key][8 * pack]); });
    commit_copies();
  }

  /// Where in the block one of the thread's `2 * kTiles` rows is.
  INLINE int block_row(int row) const { return warp_row_ + 8 * row + lane_ / 4; }

  INLINE void load_mask(Scores& bias, Idx first) const {
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        op_.mask(batch_, first_row_ + block_row(row), first / 2 + 4 * n + lane_ % 4, &bias[row / 2][n][row % 2 * 2]);
      }
    }
  }

  INLINE void multiply_keys(Scores& scores, const Operands& operands, const Stage& stage) const {
    const u32 q = shared_address(&operands.q[warp_row_ + lane_ % 16][lane_ / 16 * 8]);
    const u32 k = shared_address(&stage.k[split_ * kKeys + lane_ / 16 * 8 + lane_ % 8][lane_ / 8 % 2 * 8]);
#pragma unroll
    for (int d = 0; d < kDepth; d += 16) {
      u32 a[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) load_matrices(a[tile], q + 16 * tile * sizeof operands.q[0] + 2 * d);
#pragma unroll
      for (int n = 0; n < kKeys / 8; n += 2) {
        u32 b[4];
        load_matrices(b, k + 8 * n * sizeof stage.k[0] + 2 * d);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<T>(scores[tile][n], a[tile], b[0], b[1]);
          mma<T>(scores[tile][n + 1], a[tile], b[2], b[3]);
        }
      }
    }
  }

  template <typename Visit>
  static INLINE void for_each_score(const Visit& visit) {
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
#pragma unroll
        for (int i = 0; i < 4; ++i) visit(tile, n, i);
      }
    }
  }

  INLINE void scale_and_mask(Scores& scores, const Scores& bias, Idx first) const {
    for_each_score([&](int tile, int n, int i) {
      float& score = scores[tile][n][i];
      score = Op::kHasMask ? fma(score, op_.scale(), bias[tile][n][i]) : score * (op_.scale() * kLog2E);
    });
    if (op_.keys() % kKeys == 0 || first + kKeys <= op_.keys()) return;
    const int left = int(op_.keys() - first) - lane_ % 4 * 2;
    for_each_score([&](int tile, int n, int i) {
      if (8 * n + i % 2 >= left) scores[tile][n][i] = -infinity();
    });
  }

  /// Also brings what has been summed so far to the new peaks.
  INLINE void turn_into_weights(Scores& scores) {
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) {
      const int tile = row / 2;
      const int i = row % 2 * 2;
      float peak = peaks_[row];
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) peak = fmax(peak, fmax(scores[tile][n][i], scores[tile][n][i + 1]));
      peak = fmax(peak, __shfl_xor_sync(~0u, peak, 1));
      peak = fmax(peak, __shfl_xor_sync(~0u, peak, 2));
      const float base = baseline(peak);
      const float decay = quick_exp2((peaks_[row] - base) * kToBinary);
      peaks_[row] = peak;
      totals_[row] *= decay;
#pragma unroll
      for (int j = i; j < i + 2; ++j) {
#pragma unroll
        for (int n = 0; n < kWidth / 8; ++n) sums_[tile][n][j] *= decay;
#pragma unroll
        for (int n = 0; n < kKeys / 8; ++n) {
          scores[tile][n][j] = quick_exp2((scores[tile][n][j] - base) * kToBinary);
          totals_[row] += scores[tile][n][j];
        }
      }
    }
  }

  /// Two fragments of sums side by side are laid out as the left operand of the next product.
  INLINE void add_values(const Scores& weights, const Stage& stage) {
    const u32 v = shared_address(&stage.v[split_ * kKeys + lane_ % 16][lane_ / 16 * 8]);
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      u32 a[kTiles][4];
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float* pair = &weights[tile][key / 8 + i / 2][i % 2 * 2];
          a[tile][i] = pack_pair<T>(pair[0], pair[1]);
        }
      }
#pragma unroll
      for (int n = 0; n < kWidth / 8; n += 2) {
        u32 b[4];
        load_matrices<true>(b, v + key * sizeof stage.v[0] + 16 * n);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<T>(sums_[tile][n], a[tile], b[0], b[1]);
          mma<T>(sums_[tile][n + 1], a[tile], b[2], b[3]);
        }
      }
    }
  }

  INLINE void publish(Partials& partials) const {
#pragma unroll
    for (int row = 0; row < 2 * kTiles; ++row) {
      float* to = partials[split_][block_row(row)];
#pragma unroll
      for (int n = 0; n < kWidth / 8; ++n) {
        const float* pair = &sums_[row / 2][n][row % 2 * 2];
        store(to + 8 * n + lane_ % 4 * 2, pair[0], pair[1]);
      }
      float total = totals_[row] + __shfl_xor_sync(~0u, totals_[row], 1);
      total += __shfl_xor_sync(~0u, total, 2);
      if (lane_ % 4 == 0) store(to + kWidth, peaks_[row], total);
    }
  }

  /// Here a thread has neighbouring results, so that it stores up to 16 bytes at once.
  INLINE void merge_and_write(const Partials& partials) const {
    constexpr int kPacks = kWidth / Op::kLanes;
    constexpr int kRun = Op::kLanes < 4 ? Op::kLanes : 4;
#pragma unroll 2
    for (u32 i = threadIdx.x; i < kBlockRows * kPacks; i += kAttentionThreads) {
      const int row = i / kPacks;
      const int pack = i % kPacks;
      float peak = -infinity();
#pragma unroll
      for (int split = 0; split < kSplits; ++split) peak = fmax(peak, partials[split][row][kWidth]);
      float total = 0;
      float sums[Op::kLanes] = {};
#pragma unroll
      for (int split = 0; split < kSplits; ++split) {
        const float* from = partials[split][row];
        const float decay = kSplits == 1 ? 1 : quick_exp2((from[kWidth] - baseline(peak)) * kToBinary);
        total += decay * from[kWidth + 1];
#pragma unroll
        for (int first = 0; first < Op::kLanes; first += kRun) {
          const auto part = load<kRun>(from + pack * Op::kLanes + first);
#pragma unroll
          for (int j = 0; j < kRun; ++j) sums[first + j] += decay * part.lanes[j];
        }
      }
      write_normalised(op_, batch_, first_row_ + row, pack, sums, total);
    }
  }

  const Op& op_;
  const int lane_ = threadIdx.x % 32;
  const int split_ = threadIdx.x / 32 % kSplits;
  const int warp_row_ = threadIdx.x / 32 / kSplits * kTiles * 16;
  Idx batch_;
  Idx first_row_;
  float peaks_[2 * kTiles];
  /// Each of the four lanes of a row has its own part.
  float totals_[2 * kTiles] = {};
  float sums_[kTiles][kWidth / 8][4] = {};
};

/// In f32 or f64, for any head sizes. A block gives 64 columns of `4 * kRows` rows. A lane has the scores of two keys,
/// and the sums of two columns, for each of its warp's rows.
template <typename T, int kRows, typename Op>
INLINE void attend_exactly(const Op& op) {
  constexpr int kSide = 64;
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kPacks = kSide / kPack;
  constexpr int kBlockRows = kAttentionThreads / 32 * kRows;
  // Queries and keys, and then weights and values.
  alignas(16) __shared__ T left[kBlockRows][kSide];
  alignas(16) __shared__ T right[kSide][kSide + kPack];

  const u32 column_blocks = (op.width() + kSide - 1) / kSide;
  const u32 row_blocks = (op.rows() + kBlockRows - 1) / kBlockRows;
  const Idx first_column = Idx(blockIdx.x % column_blocks) * kSide;
  const Idx first_row = Idx(blockIdx.x / column_blocks % row_blocks) * kBlockRows;
  const Idx batch = blockIdx.x / column_blocks / row_blocks;
  const int lane = threadIdx.x % 32;
  const int warp_row = threadIdx.x / 32 * kRows;
  const auto await_tiles = [] {
    commit_copies();
    await_copies<0>();
    __syncthreads();
  };

  T peaks[kRows];
  T totals[kRows] = {};
  T sums[kRows][2] = {};
#pragma unroll
  for (int row = 0; row < kRows; ++row) peaks[row] = -infinity();
#pragma unroll 1
  for (Idx first_key = 0; first_key < op.keys(); first_key += kSide) {
    T scores[kRows][2] = {};
#pragma unroll 1
    for (Idx first = 0; first < op.depth(); first += kSide) {
      __syncthreads();
      stage_tile<kBlockRows, kPacks>([&](int row, int pack) {
        op.stage_q(batch, first_row + row, first / kPack + pack, &left[row][kPack * pack]);
      });
      // The even keys come first, so that neighbouring lanes read neighbouring rows.
      stage_tile<kSide, kPacks>([&](int key, int pack) {
        op.stage_k(batch, first_key + key, first / kPack + pack, &right[key % 2 * 32 + key / 2][kPack * pack]);
      });
      await_tiles();
#pragma unroll 2
      for (int d = 0; d < smaller<Idx>(kSide, op.depth() - first); d += kPack) {
        const Pack<T, kPack> keys[] = {load<kPack>(&right[lane][d]), load<kPack>(&right[32 + lane][d])};
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const auto query = load<kPack>(&left[warp_row + row][d]);
#pragma unroll
          for (int i = 0; i < 2 * kPack; ++i) scores[row][i % 2] += query.lanes[i / 2] * keys[i % 2].lanes[i / 2];
        }
      }
    }

    __syncthreads();
    stage_tile<kSide, kPacks>([&](int key, int pack) {
      op.stage_v(batch, first_key + key, first_column / kPack + pack, &right[key][kPack * pack]);
    });
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      T own[2];
      op.mask(batch, first_row + warp_row + row, first_key / 2 + lane, own);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        own[i] = first_key + 2 * lane + i < op.keys() ? fma(scores[row][i], op.scale(), own[i]) : -infinity();
      }
      T peak = fmax(peaks[row], fmax(own[0], own[1]));
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) peak = fmax(peak, __shfl_xor_sync(~0u, peak, distance));
      const T decay = exp(peaks[row] - baseline(peak));
      peaks[row] = peak;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        own[i] = exp(own[i] - baseline(peak));
        sums[row][i] *= decay;
      }
      totals[row] = totals[row] * decay + (own[0] + own[1]);
      store(&left[warp_row + row][2 * lane], own[0], own[1]);
    }
    await_tiles();
#pragma unroll 2
    for (int key = 0; key < smaller<Idx>(kSide, op.keys() - first_key); key += kPack) {
      Pack<T, 2> values[kPack];
#pragma unroll
      for (int i = 0; i < kPack; ++i) values[i] = load<2>(&right[key + i][2 * lane]);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const auto weights = load<kPack>(&left[warp_row + row][key]);
#pragma unroll
        for (int i = 0; i < 2 * kPack; ++i) sums[row][i % 2] += weights.lanes[i / 2] * values[i / 2].lanes[i % 2];
      }
    }
  }

#pragma unroll
  for (int row = 0; row < kRows; ++row) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) totals[row] += __shfl_xor_sync(~0u, totals[row], distance);
#pragma unroll
    for (int i = 0; i < 2; i += Op::kLanes) {
      const Idx pack = (first_column + 2 * lane + i) / Op::kLanes;
      write_normalised(op, batch, first_row + warp_row + row, pack, &sums[row][i], totals[row]);
    }
  }
}
