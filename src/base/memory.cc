#include "base/memory.h"

#include <hwy/base.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <deque>
#include <mutex>

#include "base/error.h"
#include "base/fork.h"
#include "base/limits.h"
#include "base/recycling.h"

#if HWY_IS_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace strop {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kPage = size_t{4} << 10;
constexpr size_t kHugePage = size_t{2} << 20;

// Below the first, the allocator reuses memory by itself.
constexpr size_t kSmallestRecycled = size_t{64} << 10;
constexpr size_t kMostRecycled = size_t{64} << 20;

std::atomic<size_t> in_use = 0;
thread_local bool recycling = false;

/// Freed blocks, the oldest first.
class Recycler {
 public:
  /// It is never destroyed, since tensors may outlive the other statics.
  static Recycler& instance() {
    static auto* const recycler = new Recycler;
    return *recycler;
  }

  /// Sizes in steps of up to a quarter, so that a result that grows a little each run still finds its block.
  static size_t size_class(size_t bytes) {
    const size_t step = std::bit_floor(bytes) / 4;
    return (bytes + step - 1) / step * step;
  }

  void* take(size_t size) {
    const ForkSafeLock lock(mutex_);
    const auto found =
        std::find_if(blocks_.rbegin(), blocks_.rend(), [&](const auto& block) { return block.second == size; });
    if (found == blocks_.rend()) return nullptr;
    void* const block = found->first;
    blocks_.erase(std::next(found).base());
    held_ -= size;
    return block;
  }

  void give_back(void* block, size_t size) {
    const ForkSafeLock lock(mutex_);
    blocks_.emplace_back(block, size);
    held_ += size;
    shrink_to(kMostRecycled);
  }

  void clear() {
    const ForkSafeLock lock(mutex_);
    shrink_to(0);
  }

 private:
  void shrink_to(size_t bytes) {
    for (; held_ > bytes; blocks_.pop_front()) {
      std::free(blocks_.front().first);
      held_ -= blocks_.front().second;
    }
  }

  std::mutex mutex_;
  std::deque<std::pair<void*, size_t>> blocks_;
  size_t held_ = 0;
};

}  // namespace

RecyclingScope::RecyclingScope() : outer_(std::exchange(recycling, true)) {}
RecyclingScope::~RecyclingScope() { recycling = outer_; }

void release_free_memory() {
  Recycler::instance().clear();
  malloc_trim(0);
}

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
  const bool recycled = recycling && bytes >= kSmallestRecycled && bytes <= kMostRecycled / 2;
  const size_t size = recycled ? Recycler::size_class(bytes + alignment) : bytes + alignment;
  void* const used = recycled ? Recycler::instance().take(size) : nullptr;
  void* const block = used != nullptr ? used : std::malloc(size);
  if (block == nullptr) fail("out of memory: could not allocate {} MB", bytes >> 20);
  void* start = block;
  size_t space = size;
  std::align(alignment, bytes, start, space);
#if HWY_IS_ASAN
  // Otherwise the slack would hide small overruns from AddressSanitizer.
  ASAN_POISON_MEMORY_REGION(block, size);
  ASAN_UNPOISON_MEMORY_REGION(start, bytes);
#endif
  if (bytes >= kHugePage && used == nullptr) madvise(start, bytes / kPage * kPage, MADV_HUGEPAGE);
  in_use.fetch_add(bytes, std::memory_order_relaxed);
  return {static_cast<std::byte*>(start), [=](std::byte*) {
            in_use.fetch_sub(bytes, std::memory_order_relaxed);
            recycled ? Recycler::instance().give_back(block, size) : std::free(block);
          }};
}

size_t allocated_bytes() { return in_use.load(std::memory_order_relaxed); }

}  // namespace strop
