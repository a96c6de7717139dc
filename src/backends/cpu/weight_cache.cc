#include "backends/cpu/weight_cache.h"

#include <xxhash.h>
#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // The same hashes, with the widest vectors.
#endif

#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/shape.h"

namespace strop::cpu {
namespace {

/// Follows the weights, so that they start on a page.
struct Trailer {
  bool operator==(const Trailer&) const = default;

  char format[8] = {'S', 'T', 'R', 'O', 'P', 'W', '0', '1'};
  uint64_t key;
  uint64_t checksum;
};

}  // namespace

uint64_t checksum(ThreadPool& pool, std::string_view bytes, uint64_t seed) {
  constexpr int64_t kPart = 256 << 10;
  std::vector<uint64_t> parts(ceil_div(std::ssize(bytes), kPart));
  pool.run(std::ssize(parts), [&](int64_t i, int) {
    const std::string_view part = bytes.substr(i * kPart, kPart);
    parts[i] = XXH3_64bits(part.data(), part.size());
  });
  return XXH3_64bits_withSeed(parts.data(), parts.size() * sizeof(uint64_t), seed);
}

WeightCache::WeightCache(std::string folder, std::string_view identity, ThreadPool& pool)
    : folder_(std::move(folder)), identity_(XXH3_64bits(identity.data(), identity.size())), pool_(pool) {
  std::error_code error;
  if (std::filesystem::create_directories(folder_, error))
    std::filesystem::permissions(folder_, std::filesystem::perms::owner_all, error);
  if (error) fail("cannot use '{}' as a cache: {}", folder_, error.message());
}

std::string WeightCache::path_of(std::string_view name) const {
  return fmt::format("{}/{:016x}-{}.weights", folder_, identity_, name);
}

const void* WeightCache::find(std::string_view name, uint64_t key, size_t bytes) {
  const std::string path = path_of(name);
  SharedBytes file;
  try {
    file = map_file(path);
  } catch (const Error&) {
    return nullptr;
  }
  Trailer trailer{};
  if (file.view.size() == bytes + sizeof trailer) std::memcpy(&trailer, file.view.data() + bytes, sizeof trailer);
  if (trailer.key != key ||
      trailer != Trailer{.key = key, .checksum = checksum(pool_, file.view.substr(0, bytes), 0)}) {
    log(LogLevel::kInfo, "{} is stale or damaged, and is made again", path);
    return nullptr;
  }
  return mapped_.emplace_back(std::move(file)).view.data();
}

void WeightCache::store(std::string_view name, uint64_t key, std::string_view bytes) {
  if (!is_writable_) return;
  const Trailer trailer{.key = key, .checksum = checksum(pool_, bytes, 0)};
  try {
    AtomicFile file(path_of(name));
    file.write(bytes);
    file.write({reinterpret_cast<const char*>(&trailer), sizeof trailer});
    file.commit();
  } catch (const Error& error) {
    log(LogLevel::kWarning, "weights are not cached: {}", error.what());
    is_writable_ = false;
  }
}

}  // namespace strop::cpu
