#include "backends/cuda/run/device.h"

#include <algorithm>

#include "backends/cuda/run/tensors.h"
#include "base/cancel.h"
#include "base/fork.h"
#include "base/thread_pool.h"

namespace strop::cuda {

Device::Device(int ordinal, size_t memory_limit, const std::string& cache_folder, int threads)
    : gpu(Gpu::open(ordinal)),
      cache(cache_folder),
      kernels(gpu, cache, threads),
      pool(std::make_shared<Pool>(gpu, memory_limit)),
      threads_(threads),
      has_one_lane_(memory_limit > 0) {
  const Gpu::Scope scope(gpu);
  upload_stream_ = gpu.new_stream();
}

Device::~Device() {
  // Results may keep the pool, but not what the session had in it.
  gpu.own(this, [this](void*) {
    for (const std::unique_ptr<Lane>& lane : lanes_) {
      driver().cuEventSynchronize(lane->done.get());
      lane->arena.reset();
      driver().cuStreamSynchronize(lane->stream.get());
    }
    driver().cuStreamSynchronize(upload_stream_.get());
    pool->stop_keeping();
  });
}

Lane& Device::choose_lane() {
  // More would hold more memory than their overlap is worth.
  constexpr size_t kMostOverlapping = 4;
  const ForkSafeLock lock(lanes_mutex_);
  Lane* best = nullptr;
  int best_merit = lanes_.size() < kMostOverlapping && !has_one_lane_ ? 1 : 0;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (lane->is_lent) continue;
    // One thread's runs follow each other anyway.
    const int merit = lane->last_thread == std::this_thread::get_id() ? 3 : (has_happened(lane->done) ? 2 : 1);
    if (merit > best_merit) std::tie(best, best_merit) = std::pair(lane.get(), merit);
  }
  if (best == nullptr)
    best = lanes_.emplace_back(std::make_unique<Lane>(Lane{gpu.new_stream(), gpu.new_stream(), gpu.new_event()})).get();
  best->last_thread = std::this_thread::get_id();
  best->is_lent = true;
  return *best;
}

std::shared_ptr<Lane> Device::lease(size_t bytes) {
  // With an arena for each thread, whether a run fits the limit would depend on timing.
  Handle turn;
  if (has_one_lane_) {
    turn_.acquire();
    turn = Handle(this, [this](void*) { turn_.release(); });
  }
  const std::shared_ptr<Lane> lane(&choose_lane(), [this, turn](Lane* returned) {
    const ForkSafeLock lock(lanes_mutex_);
    returned->is_lent = false;
  });
  if (lane->arena_bytes >= bytes) return lane;
  wait_on(lane->stream, lane->done);
  lane->arena.reset();
  lane->arena_bytes = 0;
  lane->arena = pool->allocate(bytes, lane->stream, Pool::Use::kArena);
  check(driver().cuMemsetD8Async(address_of(lane->arena), 0, kCounterBytes, lane->stream.get()), "clear memory");
  record(lane->done, lane->stream);
  lane->arena_bytes = bytes;
  return lane;
}

std::vector<Handle> Device::upload(std::span<const std::shared_ptr<const Constant>> constants) {
  const ForkSafeLock lock(residents_mutex_);
  std::erase_if(residents_, [](const auto& entry) { return entry.second.expired(); });
  std::vector<Handle> places;
  std::vector<const Resident*> missing;
  for (const std::shared_ptr<const Constant>& constant : constants) {
    std::shared_ptr<Resident> resident = residents_[constant.get()].lock();
    if (!resident) {
      const Handle memory =
          pool->allocate(constant->size * size_of(constant->dtype), upload_stream_, Pool::Use::kWeights);
      residents_[constant.get()] = resident = std::make_shared<Resident>(Resident{constant, memory});
      missing.push_back(resident.get());
    }
    places.emplace_back(resident, resident->memory.get());
  }
  if (missing.empty()) return places;

  // Packing takes longer than copying, so every core does some.
  std::vector<std::exception_ptr> failures(missing.size());
  ThreadPool(threads_).run(std::ssize(missing), [&](int64_t i, int) {
    try {
      const Gpu::Scope scope(gpu);
      copy_from_tensor(*pool, missing[i]->constant->make(), address_of(missing[i]->memory), upload_stream_);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  wait_for_stream(upload_stream_);
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return places;
}

}  // namespace strop::cuda
