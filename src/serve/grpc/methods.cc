// Every call but ModelInfer.

#include "serve/grpc/methods.h"

#include <algorithm>

#include "base/version.h"
#include "inference.pb.h"

namespace strop::serve {
namespace {

template <typename Message>
Message parse(const GrpcRequest& request) {
  // A parsed message can be many times the size of its bytes.
  constexpr size_t kLongest = 64 << 10;
  if (request.message.size() > kLongest) refuse(Status::kTooLarge, "this call takes {} bytes at most", kLongest);
  Message message;
  if (!message.ParseFromArray(request.message.data(), static_cast<int>(request.message.size()))) {
    fail("the message is not an {}", message.GetTypeName());
  }
  return message;
}

void answer(const GrpcDone& done, const google::protobuf::MessageLite& message) {
  done({.message = message.SerializeAsString()});
}

void server_live(Server& /*server*/, const GrpcRequest& /*request*/, const GrpcDone& done) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  answer(done, response);
}

void server_ready(Server& server, const GrpcRequest& /*request*/, const GrpcDone& done) {
  inference::ServerReadyResponse response;
  response.set_ready(server.ready());
  answer(done, response);
}

void model_ready(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto asked = parse<inference::ModelReadyRequest>(request);
  inference::ModelReadyResponse response;
  response.set_ready(server.ready(asked.name(), asked.version()));
  answer(done, response);
}

void server_metadata(Server& /*server*/, const GrpcRequest& /*request*/, const GrpcDone& done) {
  inference::ServerMetadataResponse response;
  response.set_name(std::string(kServerName));
  response.set_version(std::string(kVersion));
  for (const std::string_view extension : kExtensions) response.add_extensions(std::string(extension));
  answer(done, response);
}

void model_metadata(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto asked = parse<inference::ModelMetadataRequest>(request);
  const ModelDescription model = server.describe(asked.name(), asked.version());
  const auto copy = [](const TensorMetadata& from, inference::ModelMetadataResponse::TensorMetadata* to) {
    to->set_name(from.name);
    to->set_datatype(std::string(datatype_name(from.dtype)));
    to->mutable_shape()->Assign(from.shape.begin(), from.shape.end());
  };
  inference::ModelMetadataResponse response;
  response.set_name(model.name);
  response.set_platform(std::string(ModelDescription::kPlatform));
  for (const std::string& version : model.versions) response.add_versions(version);
  for (const TensorMetadata& input : model.inputs) copy(input, response.add_inputs());
  for (const TensorMetadata& output : model.outputs) copy(output, response.add_outputs());
  answer(done, response);
}

inference::DataType config_type(DType dtype) {
  inference::DataType type = inference::TYPE_STRING;  // The one that has another name here.
  inference::DataType_Parse("TYPE_" + std::string(datatype_name(dtype)), &type);
  return type;
}

void model_config(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto asked = parse<inference::ModelConfigRequest>(request);
  const ModelDescription model = server.describe(asked.name(), asked.version());
  const auto copy = [&](const TensorMetadata& from, auto* to) {
    to->set_name(from.name);
    to->set_data_type(config_type(from.dtype));
    for (size_t axis = model.max_batch_size > 0 ? 1 : 0; axis < from.shape.size(); ++axis)
      to->add_dims(from.shape[axis]);
    return to;
  };
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(model.name);
  config.set_platform(std::string(ModelDescription::kPlatform));
  config.set_backend(std::string(ModelDescription::kBackend));
  config.set_max_batch_size(model.max_batch_size);
  for (const TensorMetadata& input : model.inputs) copy(input, config.add_input())->set_optional(input.optional);
  for (const TensorMetadata& output : model.outputs) copy(output, config.add_output());
  if (model.max_batch_size > 0) {
    config.mutable_dynamic_batching()->set_max_queue_delay_microseconds(model.max_queue_delay_microseconds);
  }
  for (const auto& [name, value] : model.parameters) (*config.mutable_parameters())[name].set_string_value(value);
  answer(done, response);
}

void copy_duration(const Duration& from, inference::StatisticDuration* to) {
  to->set_count(from.count);
  to->set_ns(from.ns);
}

template <typename Message>
void copy_compute(const ComputeStatistics& from, Message& to) {
  copy_duration(from.compute_input, to.mutable_compute_input());
  copy_duration(from.compute_infer, to.mutable_compute_infer());
  copy_duration(from.compute_output, to.mutable_compute_output());
}

void model_statistics(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto asked = parse<inference::ModelStatisticsRequest>(request);
  inference::ModelStatisticsResponse response;
  for (const ModelStatistics& model : server.statistics(asked.name(), asked.version())) {
    inference::ModelStatistics& entry = *response.add_model_stats();
    entry.set_name(model.name);
    entry.set_version(model.version);
    entry.set_last_inference(model.last_inference);
    entry.set_inference_count(model.inference_count);
    entry.set_execution_count(model.execution_count);
    inference::InferStatistics& requests = *entry.mutable_inference_stats();
    copy_duration(model.success, requests.mutable_success());
    copy_duration(model.fail, requests.mutable_fail());
    copy_duration(model.queue, requests.mutable_queue());
    copy_compute(model.compute, requests);
    for (const auto& [rows, compute] : model.batches) {
      inference::InferBatchStatistics& batch = *entry.add_batch_stats();
      batch.set_batch_size(rows);
      copy_compute(compute, batch);
    }
  }
  answer(done, response);
}

void repository_index(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  inference::RepositoryIndexResponse response;
  for (const IndexEntry& model : server.index(parse<inference::RepositoryIndexRequest>(request).ready())) {
    inference::RepositoryIndexResponse::ModelIndex& entry = *response.add_models();
    entry.set_name(model.name);
    entry.set_version(model.version);
    entry.set_state(model.state);
    entry.set_reason(model.reason);
  }
  answer(done, response);
}

void repository_load(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  const auto asked = parse<inference::RepositoryModelLoadRequest>(request);
  for (const auto& parameter : asked.parameters()) check_load_parameter(parameter.first);
  server.load(asked.model_name(), [done](Outcome outcome) { done({std::move(outcome)}); });
}

void repository_unload(Server& server, const GrpcRequest& request, const GrpcDone& done) {
  server.unload(parse<inference::RepositoryModelUnloadRequest>(request).model_name(),
                [done](Outcome outcome) { done({std::move(outcome)}); });
}

constexpr GrpcMethod kMethods[] = {
    {"ModelInfer", model_infer},
    {.name = "ServerLive", .run = server_live, .needs_token = false},
    {.name = "ServerReady", .run = server_ready, .needs_token = false},
    {"ModelReady", model_ready},
    {"ServerMetadata", server_metadata},
    {"ModelMetadata", model_metadata},
    {"ModelConfig", model_config},
    {"ModelStatistics", model_statistics},
    {"RepositoryIndex", repository_index},
    {"RepositoryModelLoad", repository_load},
    {"RepositoryModelUnload", repository_unload},
};

}  // namespace

const GrpcMethod& find_grpc_method(std::string_view path) {
  const std::string_view name = path.starts_with(kGrpcService) ? path.substr(kGrpcService.size()) : "";
  const GrpcMethod* method = std::ranges::find(kMethods, name, &GrpcMethod::name);
  if (method == std::end(kMethods)) refuse(Status::kUnsupported, "this server does not have the call {}", path);
  return *method;
}

}  // namespace strop::serve
