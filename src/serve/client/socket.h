#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "serve/client/client.h"

struct bio_st;

namespace strop::serve {

/// A blocking connection, with TLS if the address asks for it. A call fails once it has waited for the timeout.
class Socket {
 public:
  explicit Socket(const Destination& destination);

  /// Returns false if the server has stopped reading. It may have answered nonetheless.
  bool send(std::string_view bytes);
  /// Returns 0 at the end of the stream.
  size_t receive(std::span<char> buffer);
  /// Whether `receive` would not wait. Between requests, that means that the server has hung up.
  bool has_input() const;

 private:
  void start_tls(const Destination& destination);
  void check_timeout() const;

  std::shared_ptr<bio_st> bio_;
  int descriptor_;
  double timeout_seconds_;
};

}  // namespace strop::serve
