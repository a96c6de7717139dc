#include "backends/cuda/run/disk_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "io/files.h"

namespace strop::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;
constexpr uintmax_t kLargestCache = uintmax_t{1} << 30;
// It carries the format's version.
constexpr std::string_view kExtension = ".cuda1";

std::string usual_folder() {
  if (const char* cache = std::getenv("XDG_CACHE_HOME"); cache != nullptr && *cache == '/')
    return fs::path(cache) / "strop/cuda";
  const char* home = std::getenv("HOME");
  return home != nullptr && *home == '/' ? fs::path(home) / ".cache/strop/cuda" : "";
}

}  // namespace

std::string digest(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

DiskCache::DiskCache(const std::string& folder) : folder_(folder.empty() ? usual_folder() : folder) {
  std::error_code error;
  // The entries are code that the GPU will run.
  if (fs::create_directories(folder_, error)) fs::permissions(folder_, fs::perms::owner_all, error);
  if (!error) return;
  if (!folder.empty()) fail("cannot use '{}' as a cache: {}", folder_, error.message());
  log(LogLevel::kWarning, "kernels are not cached, since '{}' cannot be made: {}", folder_, error.message());
  folder_.clear();
}

std::optional<std::string> DiskCache::find(std::string_view name) const {
  if (folder_.empty()) return std::nullopt;
  SharedBytes file;
  try {
    file = map_file(fmt::format("{}/{}{}", folder_, name, kExtension));
  } catch (const Error&) {
    return std::nullopt;
  }
  const std::string_view bytes = file.view.substr(std::min(kDigestLength, file.view.size()));
  return file.view.starts_with(digest(bytes)) ? std::optional<std::string>(bytes) : std::nullopt;
}

void DiskCache::store(std::string_view name, std::string_view bytes) {
  if (folder_.empty() || !is_writable_) return;
  try {
    write_file(fmt::format("{}/{}{}", folder_, name, kExtension), digest(bytes).append(bytes));
  } catch (const Error& error) {
    if (is_writable_.exchange(false)) log(LogLevel::kWarning, "kernels are not cached: {}", error.what());
  }
}

void DiskCache::trim() const {
  // Another process may be removing the same files.
  std::error_code ignored;
  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    const uintmax_t size = entry.file_size(ignored);
    if (!ignored && entry.path().extension() == kExtension)
      entries.emplace_back(entry.last_write_time(ignored), size, entry.path());
  }
  std::ranges::sort(entries, std::greater());
  uintmax_t total = 0;
  for (const auto& [time, size, path] : entries) {
    if ((total += size) > kLargestCache) fs::remove(path, ignored);
  }
}

}  // namespace strop::cuda
