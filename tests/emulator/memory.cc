#include "memory.h"

#include <cstdlib>
#include <cstring>

#include "ptx.h"

namespace emulator {

uint64_t GlobalMemory::allocate(size_t bytes, bool pinned) {
  constexpr size_t kAlignment = 512;
  const size_t padded = (bytes / kAlignment + 1) * kAlignment;
  auto* data = static_cast<std::byte*>(std::aligned_alloc(kAlignment, padded));
  std::memset(data, 0xff, bytes);
  const uint64_t start = pinned ? reinterpret_cast<uint64_t>(data) : next_;
  next_ += padded + (1 << 20);
  ranges_[start] = {start, bytes, data, pinned};
  return start;
}

void GlobalMemory::free(uint64_t address) {
  const auto found = ranges_.find(address);
  if (found == ranges_.end()) throw Fault("{:#x} is freed, but is not an allocation", address);
  std::free(found->second.data);
  ranges_.erase(found);
  last_ = nullptr;
}

const GlobalMemory::Range* GlobalMemory::find(uint64_t address) const {
  const auto after = ranges_.upper_bound(address);
  if (after == ranges_.begin()) return nullptr;
  const Range& range = std::prev(after)->second;
  return address - range.start < range.bytes ? &range : nullptr;
}

GlobalMemory::Range& GlobalMemory::look_up(uint64_t address, size_t bytes) {
  const Range* range = find(address);
  if (range == nullptr || address + bytes > range->start + range->bytes)
    throw Fault("{} bytes at {:#x} are outside every allocation", bytes, address);
  return *(last_ = &ranges_.at(range->start));
}

void SharedMemory::start_block(size_t bytes) {
  bytes_.assign(bytes, std::byte{0xff});
  history_.resize(bytes / 2 + 1);
  ++epoch_;
}

std::byte* SharedMemory::unchecked(uint64_t offset, size_t bytes) {
  if (offset + bytes > bytes_.size())
    throw Fault("{} bytes at {} are outside the {} of shared memory", bytes, offset, bytes_.size());
  return &bytes_[offset];
}

std::byte* SharedMemory::at(uint64_t offset, size_t bytes, int warp, bool writes) {
  std::byte* const data = unchecked(offset, bytes);
  for (size_t unit = offset / 2; unit < (offset + bytes) / 2; ++unit) {
    History& past = history_[unit];
    if ((past.written == epoch_ && past.writer != warp) || (writes && past.read == epoch_ && past.reader != warp))
      throw Fault("warp {} races with another for shared memory at {}", warp, 2 * unit);
    if (writes) {
      past.written = epoch_;
      past.writer = static_cast<int16_t>(warp);
    } else {
      past.reader = static_cast<int16_t>(past.read == epoch_ && past.reader != warp ? -1 : warp);
      past.read = epoch_;
    }
  }
  return data;
}

}  // namespace emulator
