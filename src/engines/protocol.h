#pragma once

#include "engines/channel.h"
#include "engines/engine.h"

namespace strop {

// The messages of docs/workers.md. Each kind uses a few of the fields.

inline constexpr int kProtocolVersion = 1;

struct Request {
  /// `list`, `load`, `run`, `time`, `profile` or `unload`.
  std::string kind;
  std::string engine;
  std::string provider;
  SessionOptions options;
  /// The model is the file at `path`, or else the bytes in `model`.
  std::string path;
  Tensor model;
  std::vector<NamedTensor> inputs;
  /// For an engine whose own file has other names, or none.
  std::vector<std::string> output_names;
  size_t runs = 0;
  double seconds = 0;
  /// The worker answers only once its threads have stopped spinning.
  bool settle = false;
  /// Which of the worker's models is meant.
  size_t slot = 0;
  /// Asks `time` to say how much of each run went on inputs and outputs.
  bool phases = false;
  /// Files for Strop's own worker to load first.
  std::vector<std::string> plugins;
};

struct Reply {
  std::string error;
  int protocol = 0;
  std::vector<EngineChoice> engines;
  /// Its `start_seconds` are those of the import alone.
  EngineInfo info;
  EngineMemory memory;
  std::vector<NamedTensor> outputs;
  Timing timing;
  EngineProfile profile;
  /// From the greeting.
  bool has_slots = false;
  bool has_profiler = true;
  /// Parts of `timing.seconds`. Both are empty if the worker cannot tell.
  std::vector<double> input_seconds;
  std::vector<double> output_seconds;
};

/// What a worker says as it starts. It answers no request.
inline constexpr std::string_view kGreeting = "greeting";

/// A name as a message carries it, with bytes that are not UTF-8 replaced.
std::string as_sent(const std::string& name);

Frame encode(const Request& request);
Frame encode(const Reply& reply, std::string_view kind);
/// These fail on a message that breaks the protocol.
Request decode_request(const Frame& frame);
Reply decode_reply(const Frame& frame, std::string_view kind);

}  // namespace strop
