#pragma once

#include "ops/operator.h"

// The two ways in which indices address a tensor. Each serves a gather and a scatter.

namespace strop {

/// Runs of `length` elements, at checked offsets into the data, in the order of the indices.
struct IndexedRuns {
  Ints offsets;
  int64_t length = 1;
};

/// Each index replaces its own coordinate along `axis`, as in GatherElements.
void check_element_indices(const Fact& data, const Fact& indices, int64_t axis);
IndexedRuns element_runs(const Shape& data, const Tensor& indices, int64_t axis);

/// Each row of indices is a prefix of a coordinate, as in GatherND. Returns the shape of what they select.
Dims tuple_selection_dims(const Fact& data, const Fact& indices, int64_t batch_axes);
IndexedRuns tuple_runs(const Shape& data, const Tensor& indices, int64_t batch_axes);

}  // namespace strop
