#include <cstdlib>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/handover.h"
#include "cli/options.h"
#include "plugins/plugins.h"
#include "serve/options.h"

namespace strop::cli {
namespace {

Setter into_megabytes(uint64_t& bytes) {
  return [&bytes](const std::string& text) {
    constexpr double kMost = 1e9;
    double megabytes = 0;
    into(megabytes, 0.001)(text);
    bytes = static_cast<uint64_t>(std::min(megabytes, kMost) * 1e6);
  };
}

/// A time with its unit, since Triton's waits are in microseconds and most other things are in seconds.
Setter into_seconds(double& seconds, double minimum) {
  return [&seconds, minimum](const std::string& text) {
    const size_t digits = text.find_last_not_of("mus") + 1;
    const std::string unit = text.substr(digits);
    into(seconds)(text.substr(0, digits));
    if (unit != "s" && unit != "ms" && unit != "us" && (seconds != 0 || !unit.empty()))
      fail("expected a time with its unit, such as 500us, 2ms or 30s, but got '{}'", text);
    seconds *= unit == "us" ? 1e-6 : unit == "ms" ? 1e-3 : 1;
    if (seconds < minimum) fail("expected {}s or more, but got {}", minimum, text);
  };
}

const char* log_level_name() {
  if (log_enabled(LogLevel::kInfo)) return log_enabled(LogLevel::kDebug) ? "debug" : "info";
  return log_enabled(LogLevel::kWarning) ? "warning" : "error";
}

class ServeCommand : public Command {
 public:
  ServeCommand()
      : Command(
            "serve", "Serve a model or a repository over HTTP and gRPC, with the Open Inference Protocol",
            {"strop serve model.onnx", "strop serve model.tuned.onnx --recipe model.tuned.recipe.json --grpc-port 8001",
             "strop serve models --host 0.0.0.0 --token-file token --tls-cert cert.pem --tls-key key.pem"}) {
    constexpr double kShortest = 1e-3;
    required("PATH", "An ONNX file, or a folder that holds NAME/VERSION/model.onnx", into(options_.path));
    option("--host", "ADDRESS", "Where to listen; 0.0.0.0 is every interface [127.0.0.1]", into(options_.host));
    option("--port", "N", "The port for HTTP and metrics; 0 picks a free one [8000]", into(options_.port));
    option("--grpc-port", "N", "The port for gRPC; 0 picks a free one [no gRPC]", into(options_.grpc_port));
    add_engine_options(*this, options_.engine);
    add_device_options(*this, options_.engine);
    option("--recipe", "FILE", "Run with the precisions that strop tune chose", into(options_.recipe));
    option("--max-batch", "N", "The most rows to merge into one run; 1 merges nothing [16]",
           into(options_.max_batch, 1));
    option("--max-wait", "TIME", "Hold a request this long for others to join it, such as 2ms [0]",
           into_seconds(options_.max_wait_seconds, 0));
    option("--token-file", "FILE", fmt::format("The bearer token that clients must send [{}]", serve::kTokenVariable),
           into_path(options_.token_file));
    option("--tls-cert", "FILE", "The certificate chain for TLS, in PEM form", into_path(options_.tls_certificate));
    option("--tls-key", "FILE", "Its private key", into_path(options_.tls_key));
    flag("--model-control", "Let clients load and unload the repository's models", options_.model_control);
    serve::Limits& limits = options_.limits;
    option("--max-body", "MB", "The largest request [64]", into_megabytes(limits.body_bytes));
    option("--max-in-flight", "MB", "The most that all requests and answers may hold [512]",
           into_megabytes(limits.bytes_in_flight));
    option("--max-connections", "N", "The most HTTP connections [1024]", into(limits.connections, 1));
    option("--max-queue", "N", "The most requests that may wait for one model [256]", into(limits.queue_length, 1));
    option("--queue-timeout", "TIME", "How long one may wait [30s]", into_seconds(limits.queue_seconds, kShortest));
    option("--transfer-timeout", "TIME", "To send a request, and to take its answer [30s]",
           into_seconds(limits.transfer_seconds, kShortest));
    option("--idle-timeout", "TIME", "Between a connection's requests [300s]",
           into_seconds(limits.idle_seconds, kShortest));
    option("--drain-timeout", "TIME", "For the requests under way at SIGTERM [25s]",
           into_seconds(limits.drain_seconds, 0));
  }

  ExitStatus run() override {
    options_.plugins = loaded_plugins();
    serve::validate(options_);
    setenv("STROP_LOG", log_level_name(), 1);
    hand_over_to_server_program({to_json(options_)});
  }

 private:
  /// An unset shell variable must not turn a protection off.
  static Setter into_path(std::string& path) {
    return [&path](const std::string& text) {
      if (text.empty()) fail("the path is empty");
      path = text;
    };
  }

  serve::ServerOptions options_;
};

}  // namespace

std::unique_ptr<Command> serve_command() { return std::make_unique<ServeCommand>(); }

}  // namespace strop::cli
