#pragma once

#include "ops/operator.h"
#include "ops/tensor/shared.h"

// What the inference of mathematical and neural operators shares.

namespace strop {

/// The one element type of the inputs from `first` up to `last`, skipping those left out. It is undefined while none is
/// known. Fails if they differ.
DType common_dtype(Facts in, size_t first = 0, size_t last = SIZE_MAX);
/// Like `common_dtype`, for inputs that must be floats.
DType common_float_dtype(Facts in, size_t first = 0, size_t last = SIZE_MAX);
/// The shape that all inputs broadcast to.
Dims broadcast_inputs(Facts in);

void require_at_most_inputs(Facts in, size_t count);
void require_min_rank(const Fact& fact, size_t rank, std::string_view what);

/// The number of elements of a static shape.
double element_total(const Fact& fact);
/// `base` with its FLOPs replaced by those of so many multiply-adds in a matrix product.
Cost with_multiply_adds(Cost base, double count);

}  // namespace strop
