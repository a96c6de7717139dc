#include "base/memory.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include "base/error.h"
#include "base/limits.h"

namespace strop {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPage = size_t{4} << 10;
constexpr size_t kHugePage = size_t{2} << 20;

std::atomic<size_t> in_use = 0;

}  // namespace

void check_memory(size_t count, size_t size) {
  const double wanted = static_cast<double>(count) * static_cast<double>(size);
  if (wanted + static_cast<double>(allocated_bytes()) > static_cast<double>(memory_limit())) {
    fail("{:.0f} MB more would pass the memory limit of {} MB (STROP_MAX_MEMORY_MB)", wanted / (1 << 20),
         memory_limit() >> 20);
  }
}

std::shared_ptr<std::byte> allocate(size_t bytes) {
  check_memory(bytes, 1);
  // Aligned by hand, since posix_memalign bypasses the allocator's fast paths and fragments its heap.
  const size_t alignment = bytes >= kHugePage ? kHugePage : kCacheLine;
  size_t space = bytes + alignment;
  void* const block = std::malloc(space);
  if (block == nullptr) fail("out of memory: could not allocate {} MB", bytes >> 20);
  void* start = block;
  std::align(alignment, bytes, start, space);
  // Otherwise the slack would hide small overruns from AddressSanitizer.
  ASAN_POISON_MEMORY_REGION(block, bytes + alignment);
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
  if (bytes >= kHugePage) madvise(start, bytes / kPage * kPage, MADV_HUGEPAGE);
  in_use.fetch_add(bytes, std::memory_order_relaxed);
  return {static_cast<std::byte*>(start), [block, bytes](std::byte*) {
            in_use.fetch_sub(bytes, std::memory_order_relaxed);
            std::free(block);
          }};
}

size_t allocated_bytes() { return in_use.load(std::memory_order_relaxed); }

}  // namespace strop
