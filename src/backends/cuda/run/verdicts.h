#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "backends/cuda/run/disk_cache.h"

namespace strop::cuda {

/// What tuning found for a step.
struct Verdict {
  std::string fastest;
  /// The fastest that calls no library.
  std::string general;
  /// One for each library that had candidates, from `stamp_of`.
  std::vector<std::string> stamps;
};

/// A session's verdicts, and those on disk.
class Verdicts {
 public:
  explicit Verdicts(DiskCache& cache) : cache_(cache) {}

  std::optional<Verdict> find(const std::string& key, bool reads_disk);
  void store(const std::string& key, const Verdict& verdict);

 private:
  DiskCache& cache_;
  std::mutex mutex_;
  std::map<std::string, Verdict> known_;
};

}  // namespace strop::cuda
