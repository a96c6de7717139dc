#include "runtime/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/fork.h"
#include "base/memory.h"

namespace strop {
namespace {

/// Best-fit allocation from a heap that grows at its end.
class Heap {
 public:
  size_t take(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset, size);
      if (size > bytes) insert(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!by_offset_.empty()) {
      const auto [last, size] = *by_offset_.rbegin();
      if (last + size == end_) remove(offset = last, size);
    }
    end_ = offset + bytes;
    return offset;
  }

  void give_back(size_t offset, size_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      remove(next->first, next->second);
    }
    if (const auto after = by_offset_.lower_bound(offset); after != by_offset_.begin()) {
      const auto [previous, size] = *std::prev(after);
      if (previous + size == offset) {
        remove(offset = previous, size);
        bytes += size;
      }
    }
    insert(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void insert(size_t offset, size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void remove(size_t offset, size_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

size_t padded_size(const Lifetime& buffer) {
  constexpr size_t kCacheLine = 64;
  return (buffer.bytes / kCacheLine + 1) * kCacheLine;
}

/// Gives each buffer the lowest place that is free for its whole life. That takes quadratic time.
ArenaLayout largest_first(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return buffers[i].bytes; });
  ArenaLayout layout{.offsets = std::vector<size_t>(buffers.size())};
  std::vector<size_t> by_offset;
  for (const size_t i : order) {
    size_t& offset = layout.offsets[i];
    for (const size_t other : by_offset) {
      if (buffers[other].last < buffers[i].first || buffers[i].last < buffers[other].first) continue;
      if (offset + padded_size(buffers[i]) <= layout.offsets[other]) break;
      offset = std::max(offset, layout.offsets[other] + padded_size(buffers[other]));
    }
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {}, [&](size_t j) { return layout.offsets[j]; }), i);
    layout.bytes = std::max(layout.bytes, offset + padded_size(buffers[i]));
  }
  return layout;
}

ArenaLayout in_order_of_use(std::span<const Lifetime> buffers) {
  // At each step, what it starts is placed before what it ends is freed.
  std::vector<std::tuple<size_t, bool, size_t>> events;
  for (size_t i = 0; i < buffers.size(); ++i) {
    events.emplace_back(buffers[i].first, false, i);
    events.emplace_back(buffers[i].last, true, i);
  }
  std::sort(events.begin(), events.end());
  ArenaLayout layout{.offsets = std::vector<size_t>(buffers.size())};
  Heap heap;
  for (const auto& [step, ends, i] : events) {
    const size_t bytes = padded_size(buffers[i]);
    if (ends) {
      heap.give_back(layout.offsets[i], bytes);
    } else {
      layout.offsets[i] = heap.take(bytes);
    }
  }
  layout.bytes = heap.end();
  return layout;
}

}  // namespace

ArenaLayout lay_out(std::span<const Lifetime> buffers) {
  constexpr size_t kWorthPacking = 4 << 20;
  constexpr size_t kMostPacked = 1000;
  ArenaLayout quick = in_order_of_use(buffers);
  if (quick.bytes < kWorthPacking || buffers.size() > kMostPacked) return quick;
  ArenaLayout tight = largest_first(buffers);
  return tight.bytes < quick.bytes ? tight : quick;
}

ArenaPool::Lease::Lease(ArenaPool& pool, size_t bytes) : pool_(pool) {
  {
    const ForkSafeLock lock(pool.mutex_);
    if (!pool.idle_.empty()) {
      std::tie(memory_, bytes_) = std::move(pool.idle_.back());
      pool.idle_.pop_back();
    }
  }
  if (!memory_ || bytes_ < bytes) {
    // An arena that had to grow will likely have to again, as a key/value cache does at every token.
    bytes_ = memory_ ? bytes + bytes / 8 : bytes;
    memory_.reset();
    memory_ = allocate(bytes_);
  }
}

ArenaPool::Lease::~Lease() {
  const ForkSafeLock lock(pool_.mutex_);
  pool_.idle_.emplace_back(std::move(memory_), bytes_);
}

}  // namespace strop
