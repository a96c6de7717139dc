#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "serve/options.h"

namespace strop::serve {

/// From `file`, or without one from the environment. Empty if `variable` is not set either.
std::string read_token(const std::string& file, const char* variable);

/// The bearer token, from the options' file or else the environment. Only its digest is kept.
class Token {
 public:
  explicit Token(const ServerOptions& options);

  bool is_required() const { return digest_.has_value(); }
  /// Takes the value of an `Authorization` header. The time that it takes tells nothing of the token.
  bool admits(std::string_view authorization) const;

 private:
  std::optional<std::array<unsigned char, 32>> digest_;
};

}  // namespace strop::serve
