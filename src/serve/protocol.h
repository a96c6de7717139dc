#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

// The Open Inference Protocol's messages, apart from how they travel.
namespace strop::serve {

using Clock = std::chrono::steady_clock;

inline Clock::duration duration_of(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

enum class Status {
  kOk,
  kInvalid,          ///< HTTP 400, gRPC INVALID_ARGUMENT.
  kUnauthenticated,  ///< 401, UNAUTHENTICATED.
  kForbidden,        ///< 403, PERMISSION_DENIED.
  kNotFound,         ///< 404, NOT_FOUND.
  kTooLarge,         ///< 413, RESOURCE_EXHAUSTED.
  kInternal,         ///< 500, INTERNAL.
  kUnsupported,      ///< 501, UNIMPLEMENTED.
  kUnavailable,      ///< 503, UNAVAILABLE: overloaded, waited too long, or shutting down.
};

/// An `Error` with a status other than `kInvalid`.
class Refusal : public Error {
 public:
  Refusal(Status status, const std::string& message) : Error(message), status_(status) {}
  Status status() const { return status_; }

 private:
  Status status_;
};

template <typename... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<const Args&...> format, const Args&... args) {
  throw Refusal(status, fmt::vformat(format, fmt::make_format_args(args...)));
}

struct Outcome {
  Status status = Status::kOk;
  std::string error;

  bool ok() const { return status == Status::kOk; }
};

/// What a client is told of the exception that is being handled. Call it in `catch (...)`.
Outcome current_failure();

struct InferRequest {
  std::string model;
  /// Empty: the highest that is loaded.
  std::string version;
  /// In any order. They may borrow the message's memory, through an owner or until the callback is called.
  std::vector<NamedTensor> inputs;
  /// Empty: all of them.
  std::vector<std::string> outputs;
  /// The request fails if it has not begun to run by then. The server's own limit holds too.
  Clock::time_point deadline = Clock::time_point::max();
  /// Optional. Asked, on any thread, just before the run, which is skipped if the client has gone.
  std::function<bool()> abandoned;
};

struct InferResponse {
  Outcome outcome;
  std::string model;
  std::string version;
  /// In the order asked for. They borrow nothing from the request, and may be unaligned.
  std::vector<NamedTensor> outputs;
};

using InferCallback = std::function<void(InferResponse)>;

struct TensorMetadata {
  std::string name;
  DType dtype;
  /// -1 for a free size. A tensor of unknown rank is `[-1]`.
  Shape shape;
  /// An input with a default.
  bool optional = false;
};

/// Both the metadata and the configuration of one version of a model.
struct ModelDescription {
  static constexpr std::string_view kPlatform = "onnxruntime_onnx";  // The protocol's name for any ONNX model.
  static constexpr std::string_view kBackend = "strop";

  std::string name;
  /// All that are loaded.
  std::vector<std::string> versions;
  /// Whole shapes. In a configuration, `dims` leaves the first size out if `max_batch_size` is not 0.
  std::vector<TensorMetadata> inputs, outputs;
  /// 0 if requests are not merged.
  int max_batch_size = 0;
  int64_t max_queue_delay_microseconds = 0;
  /// The configuration's `parameters`, such as `batching`, which says why requests are not merged.
  std::map<std::string, std::string> parameters;
};

struct Duration {
  uint64_t count = 0;
  uint64_t ns = 0;
};

struct ComputeStatistics {
  Duration compute_input, compute_infer, compute_output;
};

/// In seconds.
inline constexpr std::array kLatencyBounds = {1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025,
                                              0.05, 0.1,    0.25, 0.5,  1.0,    2.5,  5.0,  10.0};

struct ModelStatistics {
  std::string name;
  std::string version;
  /// Milliseconds since 1970.
  uint64_t last_inference = 0;
  /// Rows answered, and runs of the model.
  uint64_t inference_count = 0, execution_count = 0;
  /// Requests that wait now.
  uint64_t pending = 0;
  Duration success, fail, queue;
  ComputeStatistics compute;
  /// By the rows of a run.
  std::map<int64_t, ComputeStatistics> batches;
  /// Answered requests, by the first of `kLatencyBounds` that they met.
  std::array<uint64_t, kLatencyBounds.size()> latencies = {};
};

struct IndexEntry {
  std::string name;
  std::string version;
  /// `READY` or `UNAVAILABLE`.
  std::string state;
  std::string reason;
};

inline constexpr std::string_view kServerName = "strop";
inline constexpr std::string_view kExtensions[] = {"binary_tensor_data", "model_configuration", "model_repository",
                                                   "statistics"};

/// Such as `FP32`. Empty for a type that the protocol lacks.
std::string_view datatype_name(DType dtype);
/// Fails on an unknown name.
DType datatype_named(std::string_view name);

/// The elements of `shape`. Fails on a negative size, an overflow or too many axes.
int64_t checked_element_count(const Shape& shape);
/// Reads the protocol's raw form: little-endian numbers, or strings that each follow their 4-byte length. Checks the
/// size against the shape before it allocates. Numbers are borrowed from `raw`, which `owner`, if any, keeps alive.
Tensor tensor_from_raw(DType dtype, Shape shape, std::string_view raw, std::shared_ptr<const void> owner);
/// The raw form: a view of `tensor`, or for strings of `scratch`.
std::string_view raw_of(const Tensor& tensor, std::string& scratch);

/// Fails on a parameter of a request, an input or an output that asks for what the server lacks: sequences, shared
/// memory and classification. `is_set` is false for 0, false and the empty string. Unknown parameters pass.
void check_parameter(std::string_view name, bool is_set);
/// Fails on a parameter of a load call that brings a model or a configuration with it.
void check_load_parameter(std::string_view name);

}  // namespace strop::serve
