#include "serve/options.h"

#include <filesystem>

#include "base/json.h"

namespace strop {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShapeRange, input, min, opt, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SessionOptions, threads, device, precision, fallback, max_device_memory,
                                   shape_ranges)

namespace serve {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Limits, body_bytes, bytes_in_flight, connections, queue_length, queue_seconds,
                                   transfer_seconds, idle_seconds, drain_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ServerOptions, path, host, port, grpc_port, engine, recipe, plugins, max_batch,
                                   max_wait_seconds, limits, token_file, tls_certificate, tls_key, model_control)

void validate(const ServerOptions& options) {
  constexpr int kMaxPort = 65535;
  constexpr int kMaxThreads = 1024;
  constexpr double kMaxSeconds = 1e6;
  for (const std::string& path :
       {options.path, options.recipe, options.token_file, options.tls_certificate, options.tls_key}) {
    std::error_code error;
    if (!path.empty() && !std::filesystem::exists(std::filesystem::status(path, error)))
      fail("cannot open '{}': {}", path, error.message());
  }
  if (options.path.empty()) fail("the path of the model is empty");
  if (options.host.empty()) fail("--host is empty: 0.0.0.0 stands for every interface");
  if (options.engine.threads > kMaxThreads) fail("--threads is at most {}", kMaxThreads);
  if (options.port > kMaxPort || options.grpc_port > kMaxPort) fail("a port is at most {}", kMaxPort);
  if (options.port != 0 && options.port == options.grpc_port) fail("--port and --grpc-port must differ");
  if (options.tls_certificate.empty() != options.tls_key.empty()) fail("--tls-cert and --tls-key go together");
  if (!options.recipe.empty() && std::filesystem::is_directory(options.path))
    fail("--recipe is for a single model: in a repository, put each recipe beside its model as model.recipe.json");
  if (!options.engine.shape_ranges.empty() && std::filesystem::is_directory(options.path))
    fail("--shape-range is for a single model, since it names that model's inputs");
  const Limits& limits = options.limits;
  if (limits.body_bytes > limits.bytes_in_flight) fail("--max-body must not exceed --max-in-flight");
  for (const double seconds : {options.max_wait_seconds, limits.queue_seconds, limits.transfer_seconds,
                               limits.idle_seconds, limits.drain_seconds}) {
    if (seconds > kMaxSeconds) fail("a time limit is at most {:.0f} s", kMaxSeconds);
  }
}

std::string to_json(const ServerOptions& options) { return nlohmann::json(options).dump(); }

ServerOptions server_options_from(std::string_view json) { return nlohmann::json::parse(json).get<ServerOptions>(); }

}  // namespace serve
}  // namespace strop
