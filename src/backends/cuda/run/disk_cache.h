#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>

namespace strop::cuda {

/// A 128-bit hash, in hexadecimal.
std::string digest(std::string_view text);

/// Compiled kernels and tuning results, as files that any number of processes share.
class DiskCache {
 public:
  /// Without a `folder`, it takes `strop/cuda` in the user's cache folder.
  explicit DiskCache(const std::string& folder);

  /// Absent if the entry is missing or damaged.
  std::optional<std::string> find(std::string_view name) const;
  /// An entry that cannot be written costs only a warning.
  void store(std::string_view name, std::string_view bytes);
  /// Removes the oldest entries, if there are too many bytes.
  void trim() const;

 private:
  std::string folder_;
  std::atomic<bool> is_writable_ = true;
};

}  // namespace strop::cuda
