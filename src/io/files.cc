#include "io/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/fork.h"

namespace strop {
namespace {

constexpr size_t kBufferBytes = 1 << 16;
constexpr size_t kChunkBytes = 2 << 20;

/// The live mappings. Dropping pages is harmless in these, and would wipe any other memory.
class Mappings {
 public:
  static Mappings& instance() {
    static auto* mappings = new Mappings;  // Outlives any static tensor.
    return *mappings;
  }

  void add(const char* start, const struct stat& file) {
    const ForkSafeLock lock(mutex_);
    files_[start] = file;
  }

  void remove(const char* start) {
    const ForkSafeLock lock(mutex_);
    files_.erase(start);
  }

  bool holds(const struct stat& file) {
    const ForkSafeLock lock(mutex_);
    return std::ranges::any_of(files_, [&](const auto& entry) {
      return entry.second.st_dev == file.st_dev && entry.second.st_ino == file.st_ino;
    });
  }

  /// Where `bytes` start in their file, if they lie in one.
  std::optional<size_t> offset_of(std::string_view bytes) {
    const ForkSafeLock lock(mutex_);
    const auto after = files_.upper_bound(bytes.data());
    if (after == files_.begin()) return std::nullopt;
    const auto& [start, file] = *std::prev(after);
    const size_t offset = reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(start);
    return !bytes.empty() && offset + bytes.size() <= static_cast<size_t>(file.st_size) ? std::optional(offset)
                                                                                        : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<const char*, struct stat> files_;
};

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) ::close(number);
  }
};

}  // namespace

SharedBytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status;
  if (file.number < 0 || fstat(file.number, &status) != 0) fail("cannot open '{}': {}", path, std::strerror(errno));
  if (S_ISDIR(status.st_mode)) fail("cannot open '{}': it is a folder", path);
  if (!S_ISREG(status.st_mode)) fail("cannot open '{}': it is not a regular file", path);
  const size_t size = status.st_size;
  if (size == 0) return {"", nullptr};

  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED) fail("cannot map '{}': {}", path, std::strerror(errno));
  const char* start = static_cast<const char*>(address);
  Mappings::instance().add(start, status);
  return {{start, size}, std::shared_ptr<const void>(address, [start, size](void* mapped) {
            Mappings::instance().remove(start);
            munmap(mapped, size);
          })};
}

bool is_mapped(std::string_view bytes) { return Mappings::instance().offset_of(bytes).has_value(); }

void release_pages(std::string_view bytes) {
  const std::optional<size_t> offset = Mappings::instance().offset_of(bytes);
  if (!offset) return;
  // A fault maps its neighbours too, so pages just before these may have come back.
  const size_t before = *offset % kChunkBytes;
  madvise(const_cast<char*>(bytes.data()) - before, before + bytes.size(), MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)), target_(path_) {
  struct stat old;
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_to_write();
    return;
  }
  if (exists) {
    std::error_code error;
    target_ = std::filesystem::canonical(path_, error);
    if (error) fail("cannot write '{}': {}", path_, error.message());
    replaces_source_ = Mappings::instance().holds(old);
  }
  temporary_ = std::filesystem::path(target_).replace_filename(fmt::format("strop-{:08x}.tmp", std::random_device()()));
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to_write();
  if (exists) fchmod(descriptor_, old.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (buffer_.size() + bytes.size() <= kBufferBytes) {
    buffer_ += bytes;
    return;
  }
  write_through(buffer_);
  buffer_.clear();
  write_through(bytes);
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), kChunkBytes));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) fail_to_write();
    release_pages(bytes.substr(0, written));
    bytes.remove_prefix(written);
  }
}

void AtomicFile::close() {
  if (descriptor_ < 0) return;
  write_through(buffer_);
  // Waiting for the disk is worth its time only where a power cut would take the original too.
  if (replaces_source_ && fsync(descriptor_) != 0) fail_to_write();
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to_write();
}

void AtomicFile::commit() {
  close();
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) fail_to_write();
  temporary_.clear();
}

void AtomicFile::fail_to_write() const { fail("cannot write '{}': {}", path_, std::strerror(errno)); }

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace strop
