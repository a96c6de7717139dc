#pragma once

#include "ops/builder.h"

namespace strop {

/// Codes with their scale and their zero point, which may be null.
struct Quantized {
  Value* codes;
  Value* scale;
  Value* zero_point;
};

/// An int64 scalar.
Value* index_constant(Builder& b, int64_t value);

/// A scale or zero point that must have one element, as a scalar. Null stays null.
Value* per_tensor(Builder& b, Value* parameter);

/// `a @ w` in f32, summed in integers. Scales and zero points take the shapes that MatMulInteger's zero points do.
Value* dequantized_product(Builder& b, const Quantized& a, const Quantized& w);

}  // namespace strop
