#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "serve/client/socket.h"

namespace strop::serve {

inline constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

struct HttpAnswer {
  unsigned status = 0;
  std::string body;
  /// How much of the body is JSON. Binary tensors follow.
  size_t json_bytes = 0;
  double seconds = 0;

  std::string_view json() const { return std::string_view(body).substr(0, json_bytes); }
};

/// One request at a time over HTTP/1.1.
class HttpConnection {
 public:
  explicit HttpConnection(Destination destination) : destination_(std::move(destination)) {}

  /// Connects, unless the last connection is still good.
  void open();
  /// Takes a whole request, with its headers. Fails if no answer comes.
  HttpAnswer exchange(std::string_view request);

 private:
  Destination destination_;
  std::optional<Socket> socket_;
  bool is_used_ = false;
  std::vector<char> buffer_ = std::vector<char>(64 << 10);
};

}  // namespace strop::serve
