#pragma once

#include <array>
#include <atomic>
#include <variant>

#include "serve/http/message.h"
#include "serve/server.h"

namespace strop::serve {

struct Route {
  enum class Action {
    kLive,
    kReady,
    kServer,
    kMetrics,
    kIndex,
    kLoad,
    kUnload,
    kModel,
    kModelReady,
    kConfig,
    kStats,
    kInfer
  };

  Action action = Action::kLive;
  std::string model;
  std::string version;
};

HttpResponse error_response(const Outcome& outcome);
HttpResponse error_response(int code, std::string_view message);

/// Answers HTTP requests from a `Server`. Any thread may call anything.
class Router {
 public:
  using Respond = std::function<void(HttpResponse)>;

  explicit Router(Server& server) : server_(server) {}

  /// Needs only the header, so that no memory is spent on the body of a request that is refused.
  std::variant<Route, HttpResponse> admit(const HttpRequest& request) const;
  /// Calls `respond` once, on any thread.
  void handle(const Route& route, HttpRequest request, const Respond& respond);

  /// For the metrics.
  void count_response(int code) { responses_.at(code).fetch_add(1, std::memory_order_relaxed); }
  std::atomic<int> connections = 0;

 private:
  void infer(const Route& route, HttpRequest request, const Respond& respond);
  HttpResponse answer(const Route& route, const HttpRequest& request) const;
  std::string metrics() const;

  Server& server_;
  std::array<std::atomic<uint64_t>, 600> responses_ = {};
};

}  // namespace strop::serve
