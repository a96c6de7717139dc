#pragma once

#include <functional>
#include <span>
#include <string_view>

namespace strop::serve {

/// One client's bytes, through TLS or not. It belongs to one thread, where all callbacks run, never before the call
/// that was given them returns. This keeps Asio, which is slow to compile, to `front_end.cc`.
class Stream {
 public:
  /// Gets the number of bytes, which is 0 once the stream has ended or failed.
  using Callback = std::function<void(size_t)>;

  virtual ~Stream() = default;

  virtual void read_some(std::span<char> into, Callback done) = 0;
  virtual void write(std::span<const std::string_view> parts, Callback done) = 0;
  virtual void stop_sending() = 0;
  virtual void close() = 0;
  /// Whether bytes have come that were not read yet.
  virtual bool has_input() = 0;

  // Any thread may call these.

  virtual bool peer_has_closed() const = 0;
  /// Runs `task` on the stream's thread: at once, if this is that thread.
  virtual void on_own_thread(std::function<void()> task) = 0;
  /// Runs `task` where it keeps no other client waiting.
  virtual void in_background(std::function<void()> task) = 0;
};

}  // namespace strop::serve
