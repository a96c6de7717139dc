#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace emulator {

/// What kernels can reach. Device addresses are not the host's, so code that reads one on the host crashes.
class GlobalMemory {
 public:
  struct Range {
    uint64_t start = 0;
    size_t bytes = 0;
    std::byte* data = nullptr;
    bool is_pinned = false;
    /// Whether any kernel has written to it, as none does to weights.
    bool is_written = false;
  };

  /// Every bit of new memory is set, which is NaN in any float type.
  uint64_t allocate(size_t bytes, bool pinned);
  void free(uint64_t address);
  /// Null unless one allocation holds the address.
  const Range* find(uint64_t address) const;
  /// Throws `Fault` unless one allocation holds all the bytes.
  std::byte* at(uint64_t address, size_t bytes) {
    const Range& range = holding(address, bytes);
    return range.data + (address - range.start);
  }
  Range& holding(uint64_t address, size_t bytes) {
    const bool is_same =
        last_ != nullptr && address - last_->start < last_->bytes && bytes <= last_->bytes - (address - last_->start);
    return is_same ? *last_ : look_up(address, bytes);
  }

 private:
  Range& look_up(uint64_t address, size_t bytes);

  std::map<uint64_t, Range> ranges_;
  Range* last_ = nullptr;
  uint64_t next_ = uint64_t{1} << 60;
};

/// A block's shared memory. It finds two warps that touch one place, one of them writing, with no barrier between.
class SharedMemory {
 public:
  void start_block(size_t bytes);
  void pass_barrier() { ++epoch_; }
  std::byte* at(uint64_t offset, size_t bytes, int warp, bool writes);
  /// For atomic operations.
  std::byte* unchecked(uint64_t offset, size_t bytes);

 private:
  /// For two bytes.
  struct History {
    uint32_t written = 0;
    uint32_t read = 0;
    int16_t writer = 0;
    /// -1 for several.
    int16_t reader = 0;
  };

  std::vector<std::byte> bytes_;
  std::vector<History> history_;
  uint32_t epoch_ = 1;
};

}  // namespace emulator
