#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "base/thread_pool.h"
#include "runtime/arena.h"

namespace strop::cpu {

/// What all the plans of one back end share.
struct Device {
  Device(const Kernels& chosen, Arithmetic wanted, int threads) : kernels(chosen), arithmetic(wanted), pool(threads) {}

  const Kernels& kernels;
  /// For products with constant float weights.
  Arithmetic arithmetic;
  ThreadPool pool;
  ArenaPool arenas;
};

}  // namespace strop::cpu
