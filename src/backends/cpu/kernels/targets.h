#pragma once

// Include this before Highway. It leaves out the instruction sets that add nothing for f32, and those whose vectors
// have no size at compile time and so cannot be kept in arrays.
#include <hwy/detect_compiler_arch.h>

#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

#include "backends/cpu/kernels/kernels.h"

namespace strop::cpu {

// Each fills its part of the table for the instruction set that Highway has chosen.
void install_tiles(Kernels& kernels);
void install_elementwise(Kernels& kernels);
void install_depthwise(Kernels& kernels);
void install_winograd(Kernels& kernels);
void install_rows(Kernels& kernels);
void install_codes(Kernels& kernels);
void install_narrowing(Kernels& kernels);

}  // namespace strop::cpu
