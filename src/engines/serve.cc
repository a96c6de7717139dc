// Strop's side of the worker protocol, as a worker.

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>

#include "base/error.h"
#include "engines/protocol.h"
#include "engines/strop_engine.h"
#include "io/onnx.h"
#include "plugins/plugins.h"

namespace strop {
namespace {

size_t transferred(ssize_t count) {
  if (count < 0) fail("the worker lost its caller: {}", std::strerror(errno));
  return count;
}

ModelSource source_of(const Request& request) {
  if (!request.model) return model_file(request.path);
  const std::string_view bytes(reinterpret_cast<const char*>(request.model.bytes()), request.model.byte_size());
  return {.read = [bytes] { return parse_model(bytes, nullptr); }};
}

/// Strop's threads sleep within a fraction of a millisecond, so there is nothing to do for `settle`.
Reply answer(const Request& request, std::unique_ptr<Engine>& engine) {
  if (request.kind == "list") return {.engines = {EngineChoice()}};
  if (request.kind == "load") {
    if (request.engine != "strop") fail("this worker runs strop, not '{}'", request.engine);
    for (const std::string& path : request.plugins) load_plugin(path);
    engine.reset();
    engine = open_strop(source_of(request), request.options, request.inputs);
    return {.info = engine->info(), .memory = engine->memory()};
  }
  if (!engine) fail("no model is loaded");
  if (request.kind == "unload") {
    engine.reset();
    return {};
  }
  if (request.kind == "run") return {.outputs = engine->outputs()};
  if (request.kind == "time") return {.timing = engine->time(request.runs, request.seconds)};
  if (request.kind == "profile") return {.profile = engine->profile(request.runs)};
  fail("'{}' is not a request", request.kind);
}

}  // namespace

void serve_as_worker() {
  // Whatever prints from now on cannot break a message.
  const int output = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  Channel channel([](char* buffer, size_t capacity) { return transferred(read(STDIN_FILENO, buffer, capacity)); },
                  [output](std::string_view bytes) { return transferred(write(output, bytes.data(), bytes.size())); });
  channel.send(encode(Reply(), kGreeting));
  std::map<size_t, std::unique_ptr<Engine>> slots;
  while (std::optional<Frame> frame = channel.receive()) {
    try {
      // The frame is freed first, so that it does not count as the engine's memory.
      const Request request = decode_request(*std::exchange(frame, std::nullopt));
      frame = encode(answer(request, slots[request.slot]), request.kind);
    } catch (const std::exception& error) {
      frame = encode(Reply{.error = error.what()}, {});
    }
    channel.send(*frame);
  }
}

}  // namespace strop
