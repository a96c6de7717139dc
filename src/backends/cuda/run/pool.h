#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/cuda/driver/gpu.h"

namespace strop::cuda {

inline DevicePointer address_of(const Handle& memory) { return reinterpret_cast<DevicePointer>(memory.get()); }

/// One session's memory on a GPU, and its pinned memory on the host. It goes with the last of its allocations.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  enum class Use { kWeights, kArena, kPassing };

  /// Pinned memory. Record `used` after the last copy that touches it, and it is not lent again until then.
  struct Staging {
    Handle memory;
    size_t bytes;
    Handle used;
  };

  /// A `limit` of 0 is none. Up to `kept` bytes of what is freed stay in the pool.
  Pool(const Gpu& device, size_t limit, uint64_t kept = UINT64_MAX);

  /// The memory is there for work on `stream`. When the last copy goes, it is freed after the work on `last_stream`, or
  /// else on `stream`. Fails past the limit or the GPU's own, and leaves everything usable.
  Handle allocate(size_t bytes, const Handle& stream, Use use, const std::optional<Handle>& last_stream = {});
  std::shared_ptr<Staging> staging(size_t bytes);
  /// From now on, what is freed goes back to the driver.
  void stop_keeping();

  size_t held(Use use) const;
  size_t held() const;
  size_t peak() const;

  const Gpu& gpu;

 private:
  void keep_up_to(uint64_t bytes);

  size_t limit_;
  Handle pool_;
  mutable std::mutex mutex_;
  std::array<size_t, 3> held_ = {};
  size_t peak_ = 0;
  bool keeps_ = true;
  /// The oldest first.
  std::vector<Staging> idle_;
};

}  // namespace strop::cuda
