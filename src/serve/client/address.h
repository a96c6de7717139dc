#pragma once

#include <string>
#include <string_view>

namespace strop::serve {

/// `[SCHEME://]HOST[:PORT][/PREFIX][/v2/models/NAME[/versions/VERSION]]`.
struct Address {
  bool grpc = false;
  bool tls = false;
  /// Without the brackets of an IPv6 address.
  std::string host;
  int port = 0;
  /// What a gateway puts before `/v2`.
  std::string prefix;
  std::string model;
  std::string version;

  static Address parse(std::string_view url);
  /// Such as `[::1]:8000`.
  std::string authority() const;
  /// Without the model.
  std::string url() const;
  /// The model's path, with the prefix.
  std::string model_path() const;
};

}  // namespace strop::serve
