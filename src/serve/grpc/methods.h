#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "serve/server.h"

// The calls of inference.proto, from bytes to bytes. Nothing here knows the gRPC library.
namespace strop::serve {

/// What the path of each call starts with.
inline constexpr std::string_view kGrpcService = "/inference.GRPCInferenceService/";

struct GrpcRequest {
  std::string_view message;
  /// Keeps `message` alive.
  std::shared_ptr<const void> owner;
  /// As in `InferRequest`.
  Clock::time_point deadline;
  std::function<bool()> abandoned;
};

struct GrpcAnswer {
  Outcome outcome;
  std::string message;
  /// To be held until it is sent.
  Reservation reservation;
};

using GrpcDone = std::function<void(GrpcAnswer)>;

struct GrpcMethod {
  std::string_view name;
  /// Either throws, or has `done` called once, on any thread.
  void (*run)(Server& server, const GrpcRequest& request, const GrpcDone& done);
  bool needs_token = true;
};

/// Refuses a path that is not served.
const GrpcMethod& find_grpc_method(std::string_view path);

void model_infer(Server& server, const GrpcRequest& request, const GrpcDone& done);

}  // namespace strop::serve
