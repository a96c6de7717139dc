#pragma once

#include <string>

namespace strop::serve {

/// The environment variable that holds a client's bearer token, unless a file does. It is not the server's variable, so
/// that a machine which serves does not hand its own token to the servers that it measures.
inline constexpr const char* kClientTokenVariable = "STROP_BENCH_TOKEN";

struct ClientOptions {
  std::string url;
  /// Empty: the one that the URL names, or else the server's only one.
  std::string model;
  std::string token_file;
  /// The authorities to trust, as a PEM file. Empty: the system's.
  std::string ca_file;
  /// For connecting, and for an answer.
  double timeout_seconds = 60;
};

}  // namespace strop::serve
