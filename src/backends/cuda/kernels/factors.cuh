// What the templates for products ask of `Op`. Both factors are read along the depth, in chunks of 16 bytes:
//
//   Chunk left(Idx batch, Idx row, Idx chunk)
//   Chunk right(Idx batch, Idx column, Idx chunk)
//   void finish(Idx batch, Idx row, Idx run, const Sum (&results)[rows][columns of a run])
//
// They check every index but the batch. A convolution differs from a matrix product only in these.
#pragma once

// Constant weights can be fetched while the kernel before is still running.
#undef BEFORE_RUN
#define BEFORE_RUN

struct Chunk {
  const void* address;
  /// Otherwise it is all zeros, and the address means nothing.
  bool exists;
};

struct Extent {
  Idx batches, rows, columns, chunks;
};

INLINE Idx pieces_of(Idx count, int size) { return quotient(count + (size - 1), size); }

INLINE void prefetch(const Chunk& chunk) {
  if (chunk.exists) prefetch(chunk.address);
}
