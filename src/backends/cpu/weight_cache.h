#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/thread_pool.h"
#include "io/files.h"

namespace strop::cpu {

/// A hash of many bytes, the same for any number of threads.
uint64_t checksum(ThreadPool& pool, std::string_view bytes, uint64_t seed);

/// Packed weights in files, which every process that loads the model maps. An entry's name says whose place it holds,
/// and its key what it was made from, so that a changed model replaces its entries and adds none.
class WeightCache {
 public:
  /// Makes the folder, for its owner alone, if it is not there. `identity` tells one model and its settings from
  /// others.
  WeightCache(std::string folder, std::string_view identity, ThreadPool& pool);

  /// The entry's `bytes`, which last as long as the cache, or null if it is missing, stale or damaged.
  const void* find(std::string_view name, uint64_t key, size_t bytes);
  /// An entry that cannot be written costs only a warning.
  void store(std::string_view name, uint64_t key, std::string_view bytes);

 private:
  std::string path_of(std::string_view name) const;

  std::string folder_;
  uint64_t identity_;
  ThreadPool& pool_;
  std::vector<SharedBytes> mapped_;
  bool is_writable_ = true;
};

}  // namespace strop::cpu
