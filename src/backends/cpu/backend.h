#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "runtime/backend.h"

namespace strop::cpu {

/// It refuses nothing: a node without a fast kernel runs with its reference kernel, inside the plan.
/// Fails on a precision that these kernels lack.
std::unique_ptr<Backend> make_backend(int threads, const Kernels& kernels = default_kernels(),
                                      std::string_view precision = "f32");

}  // namespace strop::cpu
