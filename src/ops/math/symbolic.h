#pragma once

#include <functional>

#include "ops/elementwise.h"

// Element-wise operators on symbolic elements, which let shape arithmetic fold while a model stays dynamic.

namespace strop {

/// Whether `out` can have symbolic elements: it is a small integer or bool tensor, and the first `count` inputs have
/// elements, though not all are constants, which their kernel would fold.
bool carries_symbols(Facts in, size_t count, const Fact& out);

/// Where `carries_symbols`, gives `out` the result of `combine` on each set of broadcast elements.
void propagate_symbols(Facts in, size_t count, Fact& out, const std::function<Dim(const Dims&)>& combine);

// Each gives an unknown where it cannot tell.
Dim apply_symbolic(UnaryFn fn, const Dim& x);
Dim apply_symbolic(BinaryFn fn, const Dim& a, const Dim& b);
Dim select_symbolic(const Dim& condition, const Dim& a, const Dim& b);
Dim cast_symbolic(const Dim& x, DType to);

}  // namespace strop
