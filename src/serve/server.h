#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "serve/options.h"
#include "serve/protocol.h"

namespace strop::serve {

/// A share of `Limits::bytes_in_flight`, which is given back when the last copy goes.
using Reservation = std::shared_ptr<const void>;

/// The models of a server, and their queues, apart from any transport. Any thread may call anything. A call without a
/// callback throws `Error` or `Refusal`; see `current_failure`. An empty version is the highest that is loaded.
class Server {
 public:
  /// Reads the token. Models are loaded by `load_all`.
  explicit Server(ServerOptions options);
  ~Server();

  const ServerOptions& options() const;

  bool needs_token() const;
  /// Refuses unless `authorization`, the value of that header, holds the token or none is needed. Every call but
  /// `live` and `ready` of the server itself must pass this.
  void authorize(std::string_view authorization) const;
  /// Refuses with `kUnavailable` if the requests in flight would hold too much. Keep it until the answer is sent.
  Reservation reserve(uint64_t bytes);
  /// The same without a refusal, for memory that is taken already, such as an answer's. It holds new requests off.
  Reservation charge(uint64_t bytes);

  /// Never throws, and calls `done` exactly once: on a runner's thread, or before it returns, if the request is refused
  /// or the model is so quick that handing it over would cost more than running it. `done` must not throw or block.
  void infer(InferRequest request, InferCallback done);

  /// False until the models are loaded, and again while it drains.
  bool ready() const;
  /// False for an unknown model.
  bool ready(std::string_view model, std::string_view version) const;
  ModelDescription describe(std::string_view model, std::string_view version) const;
  /// An empty `model` gives all models, and an empty `version` all versions.
  std::vector<ModelStatistics> statistics(std::string_view model, std::string_view version) const;
  /// In Prometheus's text format.
  std::string metrics() const;

  std::vector<IndexEntry> index(bool only_ready) const;
  /// A client's calls, which need `model_control`. They never throw, and call `done` once, usually on the loading
  /// thread. A model that is loaded already is replaced without a gap, and stays if its replacement is broken.
  void load(std::string model, std::function<void(Outcome)> done);
  void unload(std::string model, std::function<void(Outcome)> done);

  /// Loads every model at `path`, and fails if one is broken.
  void load_all();
  /// In the background, loads again what is at `path` now. Faults are logged.
  void reload_all();

  /// From now on `ready` is false and new requests get `kUnavailable`. Those that wait are run without further delay.
  void begin_drain();
  /// Waits until every request has had its callback. At `deadline`, the rest are ended with `kUnavailable`.
  void finish_drain(Clock::time_point deadline);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A transport. It listens from its construction.
class FrontEnd {
 public:
  virtual ~FrontEnd() = default;
  /// Such as `http://127.0.0.1:8000` or `grpc://[::1]:8001`, with the port that was bound.
  virtual std::string url() const = 0;
  /// Stops listening, and returns at once.
  virtual void begin_drain() = 0;
  /// Called after `Server::finish_drain`. Waits until the answers are sent, or `deadline`, and closes everything.
  virtual void finish_drain(Clock::time_point deadline) = 0;
};

}  // namespace strop::serve
