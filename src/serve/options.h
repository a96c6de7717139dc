#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "session/session.h"

namespace strop::serve {

/// The environment variable that holds the bearer token, unless a file does.
inline constexpr const char* kTokenVariable = "STROP_SERVE_TOKEN";

struct Limits {
  /// Of one request's body, or gRPC message.
  uint64_t body_bytes = 64'000'000;
  /// Of all requests together, from their arrival until they are answered.
  uint64_t bytes_in_flight = 512'000'000;
  int connections = 1024;
  /// Requests that wait for one model, and for how long one may.
  int queue_length = 256;
  double queue_seconds = 30;
  /// For a client to send a request once it has begun, and to take an answer.
  double transfer_seconds = 30;
  /// For a connection between requests.
  double idle_seconds = 300;
  /// For the requests under way at SIGTERM.
  double drain_seconds = 25;

  static constexpr uint32_t kHeaderBytes = 16 << 10;
  static constexpr int kJsonNesting = 40;
};

struct ServerOptions {
  /// A model, or a repository.
  std::string path;
  std::string host = "127.0.0.1";
  /// 0 picks a free port.
  int port = 8000;
  /// Negative: no gRPC.
  int grpc_port = -1;
  /// Its `threads` is the number of cores for all models together. The device and the precision are a recipe's, or
  /// else the defaults, while they are empty. Of the rest, only the options for a GPU are used, for each model.
  SessionOptions engine = {.device = "", .precision = ""};
  std::string recipe;
  /// Paths of shared libraries.
  std::vector<std::string> plugins;
  /// The most rows in a merged run. 0: as `config.pbtxt` says, or else the default.
  int max_batch = 0;
  /// How long a request may be held back for others to join it. Negative: as `config.pbtxt` says, or else not at all.
  double max_wait_seconds = -1;
  Limits limits;
  std::string token_file;
  /// Paths of PEM files. Both or neither.
  std::string tls_certificate;
  std::string tls_key;
  /// Whether clients may load and unload models.
  bool model_control = false;
};

/// Fails on options that contradict each other, and on files that do not exist.
void validate(const ServerOptions& options);

/// How `strop serve` hands its options to `strop-serve`. They hold no secret.
std::string to_json(const ServerOptions& options);
ServerOptions server_options_from(std::string_view json);

}  // namespace strop::serve
