#include "serve/http/documents.h"

#include "base/json.h"

namespace strop::serve {
namespace {

Json metadata_of(const std::vector<TensorMetadata>& tensors) {
  Json list = Json::array();
  for (const TensorMetadata& tensor : tensors)
    list.push_back({{"name", tensor.name}, {"datatype", datatype_name(tensor.dtype)}, {"shape", tensor.shape}});
  return list;
}

Json config_of(const TensorMetadata& tensor, bool batched) {
  const std::string_view type = tensor.dtype == DType::kString ? "STRING" : datatype_name(tensor.dtype);
  const bool skip = batched && !tensor.optional && !tensor.shape.empty();
  return {{"name", tensor.name},
          {"data_type", fmt::format("TYPE_{}", type)},
          {"dims", Shape(tensor.shape.begin() + (skip ? 1 : 0), tensor.shape.end())},
          {"is_shape_tensor", false}};
}

Json json_of(const Duration& duration) { return {{"count", duration.count}, {"ns", duration.ns}}; }

Json with(Json json, const ComputeStatistics& compute) {
  json["compute_input"] = json_of(compute.compute_input);
  json["compute_infer"] = json_of(compute.compute_infer);
  json["compute_output"] = json_of(compute.compute_output);
  return json;
}

}  // namespace

std::string error_json(std::string_view message) { return dump({{"error", message}}, -1); }

std::string server_json() {
  return dump({{"name", kServerName}, {"version", kVersion}, {"extensions", kExtensions}}, -1);
}

std::string metadata_json(const ModelDescription& model) {
  return dump({{"name", model.name},
               {"versions", model.versions},
               {"platform", ModelDescription::kPlatform},
               {"inputs", metadata_of(model.inputs)},
               {"outputs", metadata_of(model.outputs)}},
              -1);
}

std::string config_json(const ModelDescription& model) {
  const bool batched = model.max_batch_size > 0;
  Json json = {{"name", model.name},
               {"platform", ModelDescription::kPlatform},
               {"backend", ModelDescription::kBackend},
               {"max_batch_size", model.max_batch_size},
               {"input", Json::array()},
               {"output", Json::array()}};
  for (const TensorMetadata& input : model.inputs) {
    json["input"].push_back(config_of(input, batched));
    json["input"].back().update({{"optional", input.optional}, {"format", "FORMAT_NONE"}});
  }
  for (const TensorMetadata& output : model.outputs) json["output"].push_back(config_of(output, batched));
  if (batched) json["dynamic_batching"]["max_queue_delay_microseconds"] = model.max_queue_delay_microseconds;
  for (const auto& [name, value] : model.parameters) json["parameters"][name]["string_value"] = value;
  return dump(json, -1);
}

std::string statistics_json(std::span<const ModelStatistics> models) {
  Json list = Json::array();
  for (const ModelStatistics& model : models) {
    Json batches = Json::array();
    for (const auto& [size, compute] : model.batches) batches.push_back(with({{"batch_size", size}}, compute));
    const Json requests = {{"success", json_of(model.success)},
                           {"fail", json_of(model.fail)},
                           {"queue", json_of(model.queue)},
                           {"cache_hit", json_of({})},
                           {"cache_miss", json_of({})}};
    list.push_back({{"name", model.name},
                    {"version", model.version},
                    {"last_inference", model.last_inference},
                    {"inference_count", model.inference_count},
                    {"execution_count", model.execution_count},
                    {"inference_stats", with(requests, model.compute)},
                    {"batch_stats", batches}});
  }
  return dump({{"model_stats", list}}, -1);
}

std::string index_json(std::span<const IndexEntry> entries) {
  Json list = Json::array();
  for (const IndexEntry& entry : entries) {
    Json& json = list.emplace_back(Json{{"name", entry.name}, {"state", entry.state}});
    if (!entry.version.empty()) json["version"] = entry.version;
    if (!entry.reason.empty()) json["reason"] = entry.reason;
  }
  return dump(list, -1);
}

}  // namespace strop::serve
