#include "serve/client/endpoint.h"

#include <fmt/format.h>

#include <ctime>
#include <set>

#include "base/limits.h"
#include "serve/client/client.h"
#include "serve/token.h"

namespace strop::serve {
namespace {

constexpr double kShortestTimeout = 0.001;
constexpr double kLongestTimeout = 86400;

std::string authorization_of(const ClientOptions& options) {
  const std::string token = read_token(options.token_file, kClientTokenVariable);
  return token.empty() ? "" : "Bearer " + token;
}

std::string only_model(Client& client) {
  std::set<std::string> names;
  try {
    for (std::string& name : client.ready_models()) names.insert(std::move(name));
  } catch (const Error& error) {
    fail("name the model, since the server does not list its models: {}", error.what());
  }
  if (names.empty()) fail("the server has no model that is ready");
  if (names.size() > 1) fail("name one of the server's models: {}", fmt::to_string(fmt::join(names, ", ")));
  return *names.begin();
}

/// The protocol does not name free dimensions. These names let `--dim` set them, and make inputs agree.
Dim free_dimension(const Shape& shape, size_t axis) {
  if (axis == 0) return Dim::symbol("batch");
  if (axis == 1 && shape.size() == 2) return Dim::symbol("sequence");
  if (shape.size() == 4 && shape[2] < 0 && shape[3] < 0 && axis >= 2)
    return Dim::symbol(axis == 2 ? "height" : "width");
  return Dim::unknown();
}

Model interface_of(const std::vector<TensorMetadata>& inputs) {
  Model model;
  for (const TensorMetadata& input : inputs) {
    if (input.shape.size() > kMaxRank) fail("the server's input '{}' has rank {}", input.name, input.shape.size());
    Dims dims;
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      dims.push_back(input.shape[axis] < 0 ? free_dimension(input.shape, axis) : input.shape[axis]);
    }
    model.graph->add_input({input.name, Fact(input.dtype, dims)});
  }
  return model;
}

double process_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

/// Only one of several streams counts the process's time.
Stream stream_of(Caller call, bool counts_cpu) {
  return [call = std::move(call), counts_cpu](size_t runs, double seconds) {
    Runs made;
    const double cpu_start = counts_cpu ? process_seconds() : 0;
    for (double spent = 0; made.seconds.size() + made.losses.count() < runs || spent < seconds;) {
      const int64_t start = now_ns();
      Exchange exchange = call();
      if (exchange.result == Exchange::kAnswered) {
        spent += made.seconds.emplace_back(exchange.seconds);
        continue;
      }
      Losses loss{.seconds = seconds_since(start), .reason = std::move(exchange.reason)};
      (exchange.result == Exchange::kRefused ? loss.refused : loss.failed) = 1;
      spent += loss.seconds;
      made.losses.add(loss);
    }
    made.cpu_seconds = counts_cpu ? process_seconds() - cpu_start : 0;
    return made;
  };
}

class ServedModel : public Endpoint {
 public:
  explicit ServedModel(const ClientOptions& options) : address_(Address::parse(options.url)) {
    if (!(options.timeout_seconds >= kShortestTimeout && options.timeout_seconds <= kLongestTimeout)) {
      fail("the timeout must be from {} to {} seconds", kShortestTimeout, kLongestTimeout);
    }
    if (!options.ca_file.empty() && !address_.tls) fail("--ca needs a URL with https or grpcs");
    if (address_.model.empty()) address_.model = options.model;
    if (!options.model.empty() && options.model != address_.model) {
      fail("the model is named '{}', and in the URL '{}'", options.model, address_.model);
    }
    const Destination destination{address_, authorization_of(options), options.ca_file, options.timeout_seconds};
    client_ = address_.grpc ? grpc_client(destination) : http_client(destination);
    const ServerMetadata server = client_->server_metadata();
    if (address_.model.empty()) address_.model = only_model(*client_);
    inputs_ = client_->model_inputs(address_);
    binary_ = server.binary_tensors;
    info_ = {address_.url(), address_.grpc ? "grpc" : "http", binary_ ? "binary" : "json", server.name, server.version};
  }

  const EndpointInfo& info() const override { return info_; }

  ModelSource model() const override {
    return {address_.model, [inputs = inputs_] { return interface_of(inputs); }};
  }

  std::vector<Stream> connect(const std::vector<NamedTensor>& inputs, int count) const override {
    check_stream_count(count);
    std::vector<Caller> callers = client_->callers(address_, inputs, binary_, count);
    if (!is_tried_) {
      const Exchange first = callers.front()();
      if (first.result == Exchange::kFailed) fail("the first request failed: {}", first.reason);
      is_tried_ = true;
    }
    std::vector<Stream> streams;
    for (Caller& caller : callers) streams.push_back(stream_of(std::move(caller), streams.empty()));
    return streams;
  }

 private:
  Address address_;
  std::unique_ptr<Client> client_;
  std::vector<TensorMetadata> inputs_;
  bool binary_ = true;
  EndpointInfo info_;
  /// Inputs that the server rejects are the user's mistake, and not a result.
  mutable bool is_tried_ = false;
};

}  // namespace

std::shared_ptr<const Endpoint> open_endpoint(const ClientOptions& options) {
  return std::make_shared<const ServedModel>(options);
}

}  // namespace strop::serve
