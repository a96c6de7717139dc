// Tensor cores, and the copies that feed them. A whole warp calls `mma` and `load_matrices` together.
//
// In a fragment, lane `l` has row `r = l / 4` and the position `c = l % 4` within it. For a 16-bit type, a word holds
// the elements `2c` and `2c + 1` of a row of eight, and for tf32 it holds element `c` of a row of four. Call eight such
// rows a matrix. Then:
//   a[0..3]  rows 0-7 and 8-15 of the first half of the depth, and then of the second half
//   b[0..1]  the first and the second half of the depth, of column `r`
//   sums     [0] and [1] are columns `2c` and `2c + 1` of row `r`; [2] and [3] are those of row `r + 8`
#pragma once

/// Stored like a float. Tensor cores read only its first 19 bits.
struct tf32 {
  u32 bits;
};

/// Rounds to nearest, where the tensor cores would truncate.
INLINE u32 round_to_tf32(u32 bits) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

/// Two neighbours of a fragment, as f16 or bf16.
template <typename T>
INLINE u32 pack_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  if constexpr (kSame<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
#else
  return convert<T>(first).bits | u32(convert<T>(second).bits) << 16;
#endif
}

#define MMA_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#define MMA(shape, type)                                                     \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : MMA_SUMS                                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// Adds a product of 16 rows and 8 columns, 32 bytes deep. `T` is f16, or from sm_80 on bf16 or tf32.
template <typename T>
INLINE void mma(float (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, f16>) {
    MMA("m16n8k16", "f16");
  } else if constexpr (kSame<T, bf16>) {
    MMA("m16n8k16", "bf16");
  } else {
    MMA("m16n8k8", "tf32");
  }
#else
  static_assert(kSame<T, f16>);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : MMA_SUMS
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b0 : b1));
  }
#endif
}
#undef MMA
#undef MMA_SUMS

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

/// Loads four matrices of 8 rows of 16 bytes. Lane `l` gives the shared address of row `l % 8` of matrix `l / 8`.
/// `kTransposed` is for 16-bit elements only.
template <bool kTransposed = false>
INLINE void load_matrices(u32 (&words)[4], u32 row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(row)
                 : "memory");
  }
}

/// Starts a copy of 4, 8 or 16 aligned bytes to shared memory. Unless `wanted`, it writes zeros and reads nothing.
/// `kReused` keeps the source in the L1 cache too. Before sm_80 the copy is done at once.
template <int kBytes = 16, bool kReused = false>
INLINE void copy_async(void* to, const void* from, bool wanted = true) {
#if __CUDA_ARCH__ >= 800
  const u32 address = shared_address(to);
  const u64 source = __cvta_generic_to_global(from);
  const int read = wanted ? kBytes : 0;
  if constexpr (kBytes == 16 && !kReused) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(source), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(source), "n"(kBytes), "r"(read)
                 : "memory");
  }
#else
  *static_cast<Bits<kBytes>*>(to) = bit_cast<Bits<kBytes> >(load<kBytes / 4>(static_cast<const u32*>(from), wanted));
#endif
}

/// Makes one group of the copies that this thread has started since the last.
INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's groups but the latest `kPending`. Other threads see the data after a barrier.
template <int kPending>
INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}
