#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

// HTTP's messages, without the library that reads them.
namespace strop::serve {

inline constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

struct HttpRequest {
  std::string method;
  std::string target;
  std::string authorization;
  /// It has an `Origin`, as what a web page sends has.
  bool from_browser = false;
  /// From `kJsonLengthHeader`.
  std::optional<uint64_t> json_bytes;
  std::string_view body;
  std::shared_ptr<const void> body_owner;
  /// See `InferRequest`.
  std::function<bool()> abandoned;
};

struct HttpResponse {
  int code = 200;
  std::string body;
  /// Raw tensors that follow `body`.
  std::vector<Tensor> tensors;
  std::string_view content_type = "application/json";
  /// More lines for the header, each with its end.
  std::string headers;
};

}  // namespace strop::serve
