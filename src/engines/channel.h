#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace strop {

/// One message of the worker protocol, as docs/workers.md describes it.
struct Frame {
  std::string json;
  std::string payload;
};

/// Frames over a stream of bytes. Whatever lies between them is noise, and is skipped.
class Channel {
 public:
  /// Waits for some bytes and returns how many it stored, or 0 at the end of the stream.
  using Read = std::function<size_t(char* buffer, size_t capacity)>;
  /// Waits until it can write, and returns how many bytes it took.
  using Write = std::function<size_t(std::string_view bytes)>;

  Channel(Read read, Write write) : read_(std::move(read)), write_(std::move(write)) {}

  void send(const Frame& frame) const;
  /// Nothing, if the stream ends first.
  std::optional<Frame> receive();

 private:
  bool read_more();

  Read read_;
  Write write_;
  std::string unread_;
};

}  // namespace strop
