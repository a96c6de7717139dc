#pragma once

// The part of NVIDIA's driver API that Strop calls. It is declared here so that a build needs no toolkit, and works
// with CUDA 12 and 13 alike. The tests' emulator is compiled against NVIDIA's header, and so checks it.

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace strop::cuda {

using DevicePointer = unsigned long long;  // NOLINT(google-runtime-int)

inline constexpr int kOutOfMemory = 2;
inline constexpr int kNotReady = 600;

/// The GPU's memory, or the session's share of it, is used up. All else stays usable.
class OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& detail) : Error("the GPU is out of memory: " + detail) {}
};

struct PoolProperties {
  int allocation_type = 1;  // Pinned.
  int handle_types = 0;
  int location_type = 1;  // A device.
  int ordinal = 0;
  void* security = nullptr;
  unsigned char reserved[64] = {};
};

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned blocks[3];
  unsigned threads[3];
  unsigned shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// clang-format off
#define STROP_DRIVER_FUNCTIONS(F) \
  F(cuInit, , unsigned) \
  F(cuGetErrorString, , int, const char**) \
  F(cuDeviceGetCount, , int*) \
  F(cuDeviceGet, , int*, int) \
  F(cuDeviceGetName, , char*, int, int) \
  F(cuDeviceGetAttribute, , int*, int, int) \
  F(cuDevicePrimaryCtxRetain, , void**, int) \
  F(cuCtxPushCurrent, _v2, void*) \
  F(cuCtxPopCurrent, _v2, void**) \
  F(cuCtxSynchronize, , void) \
  F(cuMemGetInfo, _v2, size_t*, size_t*) \
  F(cuMemPoolCreate, , void**, const PoolProperties*) \
  F(cuMemPoolDestroy, , void*) \
  F(cuMemPoolSetAttribute, , void*, int, void*) \
  F(cuMemPoolTrimTo, , void*, size_t) \
  F(cuMemAllocFromPoolAsync, , DevicePointer*, size_t, void*, void*) \
  F(cuMemFreeAsync, , DevicePointer, void*) \
  F(cuMemHostAlloc, , void**, size_t, unsigned) \
  F(cuMemFreeHost, , void*) \
  F(cuMemcpyHtoDAsync, _v2, DevicePointer, const void*, size_t, void*) \
  F(cuMemcpyDtoHAsync, _v2, void*, DevicePointer, size_t, void*) \
  F(cuMemcpyDtoDAsync, _v2, DevicePointer, DevicePointer, size_t, void*) \
  F(cuMemsetD8Async, , DevicePointer, unsigned char, size_t, void*) \
  F(cuStreamCreate, , void**, unsigned) \
  F(cuStreamDestroy, _v2, void*) \
  F(cuStreamSynchronize, , void*) \
  F(cuStreamWaitEvent, , void*, void*, unsigned) \
  F(cuStreamBeginCapture, _v2, void*, int) \
  F(cuStreamIsCapturing, , void*, int*) \
  F(cuStreamEndCapture, , void*, void**) \
  F(cuGraphInstantiateWithFlags, , void**, void*, unsigned long long) \
  F(cuGraphLaunch, , void*, void*) \
  F(cuGraphExecDestroy, , void*) \
  F(cuGraphDestroy, , void*) \
  F(cuEventCreate, , void**, unsigned) \
  F(cuEventDestroy, _v2, void*) \
  F(cuEventRecord, , void*, void*) \
  F(cuEventRecordWithFlags, , void*, void*, unsigned) \
  F(cuEventQuery, , void*) \
  F(cuEventSynchronize, , void*) \
  F(cuEventElapsedTime, , float*, void*, void*) \
  F(cuModuleLoadData, , void**, const void*) \
  F(cuModuleUnload, , void*) \
  F(cuModuleGetFunction, , void**, void*, const char*) \
  F(cuFuncSetAttribute, , void*, int, int) \
  F(cuLaunchKernelEx, , const LaunchConfig*, void*, void**, void**)
// clang-format on

struct Driver {
#define STROP_DECLARE(name, suffix, ...) int (*name)(__VA_ARGS__) = nullptr;
  STROP_DRIVER_FUNCTIONS(STROP_DECLARE)
#undef STROP_DECLARE

  std::string path;
  /// The newest CUDA that it serves, such as 12040 for 12.4.
  int version = 0;
};

/// Loads and starts the driver on the first call. Throws `Unavailable`, also in a child of `fork` after that.
const Driver& driver();
/// Whether this is such a child, in which nothing of the parent's may be used or freed.
bool driver_was_forked();
/// Fails, with the driver's words for `result`, unless it is 0.
void check(int result, const char* doing);

/// Such as `12.4`.
std::string cuda_version_text(int version);

}  // namespace strop::cuda
