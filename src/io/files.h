#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace strop {

/// Bytes that `owner` keeps alive.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

/// Maps a regular file for reading.
SharedBytes map_file(const std::string& path);
/// Whether `bytes` lie in such a file.
bool is_mapped(std::string_view bytes);
/// If they do, they leave the resident set until they are read again.
void release_pages(std::string_view bytes);

/// A file that takes the place of `path` on `commit`, and leaves no trace without it. A symbolic link is followed, and
/// a device or a pipe is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  /// Bytes that lie in a file from `map_file` leave the resident set as they are written.
  void write(std::string_view bytes);
  /// Writes out everything, so that a full disk shows before `commit`.
  void close();
  void commit();
  /// Where the bytes are until `commit`.
  const std::string& temporary_path() const { return temporary_; }

 private:
  void write_through(std::string_view bytes);
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::string target_;
  std::string temporary_;
  std::string buffer_;
  int descriptor_ = -1;
  bool replaces_source_ = false;
};

/// Replaces `path` atomically.
void write_file(const std::string& path, std::string_view bytes);

}  // namespace strop
