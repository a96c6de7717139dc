#include "backends/cuda/run/pool.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/cuda/schedule.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"

namespace strop::cuda {
namespace {

std::string size_text(size_t bytes) { return format_bytes(static_cast<double>(bytes)); }
size_t sum_of(const std::array<size_t, 3>& held) { return std::accumulate(held.begin(), held.end(), size_t{0}); }

}  // namespace

Pool::Pool(const Gpu& device, size_t limit, uint64_t kept) : gpu(device), limit_(limit > 0 ? limit : SIZE_MAX) {
  const Gpu::Scope scope(gpu);
  const PoolProperties properties{.ordinal = gpu.ordinal};
  void* pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "make a memory pool");
  pool_ = gpu.own(pool, driver().cuMemPoolDestroy);
  keep_up_to(std::min<uint64_t>(limit_, kept));
}

void Pool::keep_up_to(uint64_t bytes) {
  constexpr int kReleaseThreshold = 4;
  driver().cuMemPoolSetAttribute(pool_.get(), kReleaseThreshold, &bytes);
}

void Pool::stop_keeping() {
  keep_up_to(0);
  driver().cuMemPoolTrimTo(pool_.get(), 0);
  std::vector<Staging> idle;  // It is freed after the lock, since that waits for the GPU.
  const ForkSafeLock lock(mutex_);
  keeps_ = false;
  idle.swap(idle_);
}

Handle Pool::allocate(size_t wanted, const Handle& stream, Use use, const std::optional<Handle>& last_stream) {
  const size_t bytes = round_up(std::max<int64_t>(static_cast<int64_t>(wanted), 1), kBufferAlignment);
  DevicePointer memory = 0;
  {
    const ForkSafeLock lock(mutex_);
    const size_t before = sum_of(held_);
    if (bytes > limit_ - before) {
      throw OutOfMemory(fmt::format("the session holds {} and needs {} more, but its limit is {}", size_text(before),
                                    size_text(bytes), size_text(limit_)));
    }
    const int result = driver().cuMemAllocFromPoolAsync(&memory, bytes, pool_.get(), stream.get());
    if (size_t free = 0, total = 0; result == kOutOfMemory && driver().cuMemGetInfo(&free, &total) == 0) {
      throw OutOfMemory(fmt::format("the session holds {} and needs {} more, but {} of {} are free", size_text(before),
                                    size_text(bytes), size_text(free), size_text(total)));
    }
    check(result, "allocate memory");
    held_[static_cast<size_t>(use)] += bytes;
    peak_ = std::max(peak_, before + bytes);
  }
  return gpu.own(reinterpret_cast<void*>(memory),
                 [self = shared_from_this(), memory, last = last_stream.value_or(stream), use, bytes](void*) {
                   driver().cuMemFreeAsync(memory, last.get());
                   const ForkSafeLock lock(self->mutex_);
                   self->held_[static_cast<size_t>(use)] -= bytes;
                 });
}

std::shared_ptr<Pool::Staging> Pool::staging(size_t wanted) {
  // A caller that never waits gets no further ahead of the GPU than this many copies of one size.
  constexpr int kMostInFlight = 16;
  const size_t bytes = std::bit_ceil(std::max<size_t>(wanted, 4096));
  Staging lent{};
  {
    const ForkSafeLock lock(mutex_);
    auto found = std::ranges::find_if(
        idle_, [&](const Staging& each) { return each.bytes == bytes && has_happened(each.used); });
    if (found == idle_.end() && std::ranges::count(idle_, bytes, &Staging::bytes) >= kMostInFlight)
      found = std::ranges::find(idle_, bytes, &Staging::bytes);
    if (found != idle_.end()) {
      lent = std::move(*found);
      idle_.erase(found);
    }
  }
  if (lent.memory) wait_for_event(lent.used);
  if (!lent.memory) lent = {gpu.new_pinned(bytes), bytes, gpu.new_event()};
  return {new Staging(std::move(lent)), [self = shared_from_this()](Staging* returned) {
            const std::unique_ptr<Staging> owned(returned);
            const ForkSafeLock lock(self->mutex_);
            if (self->keeps_) self->idle_.push_back(std::move(*owned));
          }};
}

size_t Pool::held(Use use) const {
  const ForkSafeLock lock(mutex_);
  return held_[static_cast<size_t>(use)];
}

size_t Pool::held() const {
  const ForkSafeLock lock(mutex_);
  return sum_of(held_);
}

size_t Pool::peak() const {
  const ForkSafeLock lock(mutex_);
  return peak_;
}

}  // namespace strop::cuda
