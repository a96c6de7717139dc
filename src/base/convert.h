#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

namespace strop {

// Conversions between any numeric element type and the two wide types that reference kernels compute in. The narrow
// side may be unaligned. All fail on a type that is not numeric.

void widen(DType dtype, const void* from, size_t count, double* to);
/// A uint64 keeps its bits. A float is truncated toward zero and clamped, and NaN gives 0.
void widen(DType dtype, const void* from, size_t count, int64_t* to);

/// Floats round to nearest even. Past their range, 8-bit floats clamp if `saturate` is set and give infinity or NaN
/// if not; narrower ones always clamp. Integers truncate toward zero, then wrap.
void narrow(const double* from, size_t count, DType dtype, void* to, bool saturate = true);
/// Integers wrap.
void narrow(const int64_t* from, size_t count, DType dtype, void* to);

}  // namespace strop
