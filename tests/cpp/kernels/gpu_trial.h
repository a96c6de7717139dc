#pragma once

#include "kernels/trial.h"
#include "runtime/backend.h"

namespace strop::testing {

/// Whether the trial of this seed also runs on a GPU, or the emulator. `STROP_GPU_TRIALS=N` takes one in N.
bool runs_on_gpu(int seed);
/// Whether its kernels are compiled to machine code, which needs no driver. `STROP_COMPILED_TRIALS=N` takes one in N.
bool is_compiled(int seed);

std::unique_ptr<Backend> open_gpu();
/// Compiles every candidate of every step. Each call takes the next of several chips and precisions.
void compile_for_a_chip(const Trial& trial, Backend& remainder);

}  // namespace strop::testing
