#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "base/thread_pool.h"
#include "runtime/arena.h"

namespace strop::cpu {

/// What all the plans of one back end share.
struct Device {
  Device(const Kernels& chosen, int threads) : kernels(chosen), pool(threads) {}

  const Kernels& kernels;
  ThreadPool pool;
  ArenaPool arenas;
};

}  // namespace strop::cpu
