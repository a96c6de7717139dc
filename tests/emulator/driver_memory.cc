// The driver's functions for memory and copies.

#include "device.h"

using namespace emulator;

struct CUmemPoolHandle_st {};

namespace {

size_t total_bytes() { return setting("MEMORY_MB", 4096) << 20; }

bool is_pinned(const void* host) {
  const GlobalMemory::Range* range = device().memory.find(reinterpret_cast<uint64_t>(host));
  return range != nullptr && range->is_pinned;
}

void enqueue_copy(uint64_t to, uint64_t from, size_t bytes, CUstream stream) {
  device().enqueue(stream, [=] { std::memcpy(device().memory.at(to, bytes), device().memory.at(from, bytes), bytes); });
}

}  // namespace

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__,
              [&] { std::tie(*free, *total) = std::pair(total_bytes() - device().allocated, total_bytes()); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    const CUmemPoolProps wanted{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, properties->location.id}};
    require(std::memcmp(properties, &wanted, sizeof wanted) == 0);
    *pool = new CUmemPoolHandle_st;
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return call(__func__, [&] { delete pool; });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute attribute, void*) {
  return call(__func__, [&] {
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
      throw Fault("a pool's attribute {} is set", static_cast<int>(attribute));
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool, size_t) {
  return call(__func__, [] {});
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* memory, size_t bytes, CUmemoryPool, CUstream stream) {
  return call(__func__, [&] {
    require(bytes <= total_bytes() - device().allocated, CUDA_ERROR_OUT_OF_MEMORY);
    require(!device().stream(stream).capture);
    *memory = device().memory.allocate(bytes, false);
    device().allocated += device().allocations[*memory] = bytes;
    // What another stream writes before the allocation's turn is lost.
    device().enqueue(stream, [at = *memory, bytes] { std::memset(device().memory.at(at, bytes), 0xff, bytes); });
  });
}

CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream stream) {
  return call(__func__, [&] {
    if (!device().allocations.contains(memory)) throw Fault("{:#x} is freed twice", memory);
    device().allocated -= device().allocations.extract(memory).mapped();
    device().enqueue(stream, [=] { device().memory.free(memory); });
  });
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    require(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
    *memory = reinterpret_cast<void*>(device().memory.allocate(bytes, true));
  });
}

CUresult cuMemFreeHost(void* memory) {
  return call(__func__, [&] {
    device().finish_all();
    device().memory.free(reinterpret_cast<uint64_t>(memory));
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    device().counts["bytes to device"] += static_cast<int64_t>(bytes);
    if (is_pinned(from)) return enqueue_copy(to, reinterpret_cast<uint64_t>(from), bytes, stream);
    device().enqueue(stream, [to, staged = std::string(static_cast<const char*>(from), bytes)] {
      std::memcpy(device().memory.at(to, staged.size()), staged.data(), staged.size());
    });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    device().counts["bytes to host"] += static_cast<int64_t>(bytes);
    if (is_pinned(to)) return enqueue_copy(reinterpret_cast<uint64_t>(to), from, bytes, stream);
    device().finish(device().stream(stream).last);
    std::memcpy(to, device().memory.at(from, bytes), bytes);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { enqueue_copy(to, from, bytes, stream); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  return call(__func__,
              [&] { device().enqueue(stream, [=] { std::memset(device().memory.at(to, bytes), value, bytes); }); });
}
