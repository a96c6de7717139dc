#pragma once

#include "backends/cuda/planner.h"

namespace strop::cuda {

/// Tiles read their factors in chunks of this many bytes.
inline constexpr int64_t kChunkBytes = 16;
inline int64_t chunk_size(DType dtype) { return kChunkBytes / static_cast<int64_t>(size_of(dtype)); }

/// A batch of matrix products, given by where each element lies.
struct Contraction {
  /// Where the condition is false, a factor's element is zero and a result is dropped.
  struct Element {
    Position position;
    std::string condition;
  };
  using Locate = std::function<Element(Code&, const Index& batch, const Index& outer, const Index& inner)>;

  int64_t batches, rows, columns, depth;
  View left, right;
  /// From a row or a column, and a depth. Each chunk of the depth is contiguous, aligned and under one condition.
  Locate in_left, in_right;
  /// From a row and a column. Neighbouring columns have neighbouring numbers, and one condition.
  Locate in_results;
  /// Of the results' numbers.
  Ints result_strides;
  bool allows_tf32;
};

std::vector<Option> contraction_options(Planner& p, const Contraction& contraction, const Epilogue& epilogue);

/// An option, and a guess at its time.
struct Estimate {
  double cycles;
  Option option;
};

/// From the most promising on. All but the first few are spare.
std::vector<Option> ranked(std::vector<Estimate> estimates);

}  // namespace strop::cuda
