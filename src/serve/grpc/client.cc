#include "serve/client/client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include "base/trace.h"
#include "inference.pb.h"
#include "io/files.h"
#include "measure/workload.h"
#include "serve/grpc/methods.h"

namespace strop::serve {
namespace {

using google::protobuf::MessageLite;

std::shared_ptr<grpc::Channel> channel_to(const Destination& destination) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A connection of its own.
  // A retry would hide a lost request, and a proxy would be measured with the server.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  grpc::SslCredentialsOptions tls;
  if (!destination.ca_file.empty()) tls.pem_root_certs = map_file(destination.ca_file).view;
  return grpc::CreateCustomChannel(
      "dns:///" + destination.address.authority(),
      destination.address.tls ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials(), arguments);
}

grpc::ByteBuffer encode(const MessageLite& message) {
  if (message.ByteSizeLong() > INT32_MAX) fail("gRPC cannot carry over 2 GB");
  const grpc::Slice slice(message.SerializeAsString());
  return {&slice, 1};
}

class Connection {
 public:
  explicit Connection(const Destination& destination)
      : destination_(destination), channel_(channel_to(destination)), stub_(channel_) {}

  /// Returns whether it is connected, and otherwise leaves the error to the next call.
  bool open() {
    const auto end = deadline();
    for (auto state = channel_->GetState(true); state != GRPC_CHANNEL_READY; state = channel_->GetState(true)) {
      if (state == GRPC_CHANNEL_TRANSIENT_FAILURE || !channel_->WaitForStateChange(state, end)) return false;
    }
    return true;
  }

  Exchange call(std::string_view method, const grpc::ByteBuffer& request, MessageLite& response) {
    open();
    grpc::ClientContext context;
    context.set_deadline(deadline());
    if (!destination_.authorization.empty()) context.AddMetadata("authorization", destination_.authorization);
    grpc::ByteBuffer answer;
    grpc::Status status;
    const auto call = stub_.PrepareUnaryCall(&context, std::string(kGrpcService).append(method), request, &queue_);

    const int64_t start = now_ns();
    call->StartCall();
    call->Finish(&answer, &status, this);
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
    const double seconds = seconds_since(start);

    if (!status.ok()) {
      // A broken connection has the same code.
      const bool refused = status.error_code() == grpc::UNAVAILABLE && channel_->GetState(false) == GRPC_CHANNEL_READY;
      return {refused ? Exchange::kRefused : Exchange::kFailed, seconds,
              fmt::format("gRPC status {}: {}", static_cast<int>(status.error_code()), status.error_message())};
    }
    grpc::Slice bytes;
    if (!answer.DumpToSingleSlice(&bytes).ok() ||
        !response.ParseFromArray(bytes.begin(), static_cast<int>(bytes.size()))) {
      return {Exchange::kFailed, seconds, "the answer is not an " + response.GetTypeName()};
    }
    return {.seconds = seconds};
  }

 private:
  std::chrono::system_clock::time_point deadline() const {
    return std::chrono::system_clock::now() +
           std::chrono::microseconds(static_cast<int64_t>(destination_.timeout_seconds * 1e6));
  }

  Destination destination_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
};

class GrpcClient : public Client {
 public:
  explicit GrpcClient(const Destination& destination) : destination_(destination) {}

  ServerMetadata server_metadata() override {
    inference::ServerMetadataResponse response;
    ask("ServerMetadata", inference::ServerMetadataRequest(), response);
    return {response.name(), response.version()};
  }

  std::vector<std::string> ready_models() override {
    inference::RepositoryIndexRequest request;
    request.set_ready(true);
    inference::RepositoryIndexResponse response;
    ask("RepositoryIndex", request, response);
    std::vector<std::string> names;
    for (const auto& model : response.models()) names.push_back(model.name());
    return names;
  }

  std::vector<TensorMetadata> model_inputs(const Address& model) override {
    inference::ModelMetadataRequest request;
    request.set_name(model.model);
    request.set_version(model.version);
    inference::ModelMetadataResponse response;
    ask("ModelMetadata", request, response);
    std::vector<TensorMetadata> inputs;
    for (const auto& input : response.inputs()) {
      inputs.push_back(
          {input.name(), datatype_named(input.datatype()), Shape(input.shape().begin(), input.shape().end())});
    }
    return inputs;
  }

  std::vector<Caller> callers(const Address& model, const std::vector<NamedTensor>& inputs, bool /*binary*/,
                              int count) override {
    inference::ModelInferRequest request;
    request.set_model_name(model.model);
    request.set_model_version(model.version);
    for (const auto& [name, tensor] : inputs) {
      inference::ModelInferRequest::InferInputTensor& input = *request.add_inputs();
      input.set_name(name);
      input.set_datatype(std::string(datatype_name(tensor.dtype())));
      input.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
      std::string scratch;
      request.add_raw_input_contents(std::string(raw_of(tensor, scratch)));
    }
    const grpc::ByteBuffer encoded = encode(request);
    std::vector<Caller> callers(count);
    for (Caller& caller : callers) {
      const auto connection = std::make_shared<Connection>(destination_);
      connection->open();
      caller = [connection, encoded, response = inference::ModelInferResponse()]() mutable {
        Exchange exchange = connection->call("ModelInfer", encoded, response);
        if (exchange.result == Exchange::kAnswered && response.outputs().empty()) {
          return Exchange{Exchange::kFailed, exchange.seconds, "the answer has no outputs"};
        }
        return exchange;
      };
    }
    return callers;
  }

 private:
  void ask(std::string_view method, const MessageLite& request, MessageLite& response) const {
    const Exchange exchange = Connection(destination_).call(method, encode(request), response);
    if (exchange.result != Exchange::kAnswered) fail("{} got {}", method, exchange.reason);
  }

  Destination destination_;
};

}  // namespace

std::unique_ptr<Client> grpc_client(const Destination& destination) {
  return std::make_unique<GrpcClient>(destination);
}

}  // namespace strop::serve
