#pragma once

#include "base/tensor.h"

namespace strop {

/// Kernels count on a bool being 0 or 1 and on the spare bits of a narrow type being zero. A caller's memory promises
/// neither. Copies only a tensor that breaks this.
Tensor with_clean_bits(Tensor tensor);

}  // namespace strop
