#pragma once

// What the stand-ins for NVIDIA's libraries need of the emulator. They look it up by name, as the real ones do the
// driver's functions.

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace emulator {

/// Gives the host's address of device memory. It faults unless one allocation holds all the bytes.
using Reach = std::function<std::byte*(uint64_t address, size_t bytes)>;

struct LibraryHooks {
  int64_t (*setting)(const char* name, int64_t absent);
  /// Counts a call. Returns false if the thread has no context.
  bool (*enter)(const char* name);
  /// Puts work on a stream, which counts as `name` and takes `microseconds`.
  bool (*enqueue)(CUstream stream, const char* name, double microseconds, std::function<void(const Reach&)> work);
};

}  // namespace emulator

extern "C" const emulator::LibraryHooks emulator_library_hooks;
