#include "engines/protocol.h"

#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "base/limits.h"

namespace strop {
namespace {

/// Describes tensors, and gathers their elements into a payload.
class Packer {
 public:
  Json pack(const Tensor& tensor) {
    Json json{{"dtype", name_of(tensor.dtype())}};
    if (is_container(tensor.dtype())) {
      json["items"] = Json::array();
      for (const Tensor& item : tensor.items()) json["items"].push_back(pack(item));
    } else if (tensor) {
      json["shape"] = tensor.shape();
      json["offset"] = payload_.size();
      if (tensor.dtype() == DType::kString) {
        json["lengths"] = Json::array();
        for (const std::string_view text : tensor.data<std::string_view>()) {
          json["lengths"].push_back(text.size());
          payload_ += text;
        }
      } else {
        payload_.append(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
      }
    }
    return json;
  }

  Json pack(const std::vector<NamedTensor>& tensors) {
    Json list = Json::array();
    for (const auto& [name, tensor] : tensors) list.emplace_back(pack(tensor))["name"] = name;
    return list;
  }

  Frame finish(const Json& json) {
    std::string line = dump(json, -1);
    line.pop_back();
    return {std::move(line), std::move(payload_)};
  }

 private:
  std::string payload_;
};

std::string_view take(std::string_view& bytes, size_t count, size_t size) {
  if (count > bytes.size() / size) fail("a message's tensor lies outside its payload");
  const std::string_view taken = bytes.substr(0, count * size);
  bytes.remove_prefix(taken.size());
  return taken;
}

Tensor unpack(const Json& json, std::string_view payload) {
  const DType dtype = dtype_named(json.at("dtype"));
  if (dtype == DType::kUndefined) return {};
  if (is_container(dtype)) {
    std::vector<Tensor> items;
    for (const Json& item : json.at("items")) items.push_back(unpack(item, payload));
    if (dtype == DType::kMap) {
      if (items.size() != 2) fail("a message's map lacks its keys or its values");
      return Tensor::map(items[0], items[1]);
    }
    const DType item_dtype = items.empty() ? DType::kF32 : items[0].dtype();
    return Tensor::sequence(item_dtype, std::move(items));
  }
  Shape shape = json.at("shape");
  const auto count = static_cast<size_t>(element_count(shape));
  take(payload, json.at("offset"), 1);
  if (dtype != DType::kString)
    return Tensor::borrow(dtype, std::move(shape), take(payload, count, size_of(dtype)).data(), nullptr).clone();
  std::vector<std::string> texts;
  for (const Json& length : json.at("lengths")) texts.emplace_back(take(payload, length, 1));
  if (texts.size() != count) fail("a message has {} strings for the shape {}", texts.size(), to_string(shape));
  return Tensor::from_strings(std::move(shape), std::move(texts));
}

std::vector<NamedTensor> unpack_all(const Json& list, std::string_view payload) {
  std::vector<NamedTensor> tensors;
  for (const Json& json : list) tensors.push_back({json.at("name"), unpack(json, payload)});
  return tensors;
}

void read_json(const Frame& frame, const std::function<void(const Json&)>& read) {
  try {
    read(parse_json(frame.json));
  } catch (const Json::exception& error) {
    fail("a message breaks the worker protocol: {}", error.what());
  }
}

}  // namespace

std::string as_sent(const std::string& name) { return Json::parse(dump(name)); }

Frame encode(const Request& request) {
  Packer packer;
  Json json{{"request", request.kind}, {"settle", request.settle}};
  if (request.slot != 0) json["slot"] = request.slot;
  if (request.phases) json["phases"] = true;
  if (!request.plugins.empty()) json["plugins"] = request.plugins;
  if (request.kind == "load") {
    json.update({{"engine", request.engine},
                 {"provider", request.provider},
                 {"device", request.options.device},
                 {"precision", request.options.precision},
                 {"threads", request.options.threads},
                 {"simplify", request.options.simplify},
                 {"node_precisions", request.options.node_precisions},
                 {"cache", request.options.cache},
                 {"fallback", request.options.fallback},
                 {"max_device_memory", request.options.max_device_memory},
                 {"shape_ranges", Json::array()},
                 {"output_names", request.output_names},
                 {"inputs", packer.pack(request.inputs)}});
    for (const auto& [input, min, opt, max] : request.options.shape_ranges)
      json["shape_ranges"].push_back({{"input", input}, {"min", min}, {"opt", opt}, {"max", max}});
    if (request.model) json["model"] = packer.pack(request.model);
    if (!request.model) json["path"] = request.path;
  } else if (request.kind == "list") {
    json["device"] = request.options.device;
  } else if (request.kind == "time" || request.kind == "profile") {
    json.update({{"runs", request.runs}, {"seconds", request.seconds}});
  }
  return packer.finish(json);
}

Request decode_request(const Frame& frame) {
  Request request;
  read_json(frame, [&](const Json& json) {
    request.kind = json.at("request");
    request.runs = json.value("runs", size_t{0});
    request.seconds = json.value("seconds", 0.0);
    request.slot = json.value("slot", size_t{0});
    if (request.kind != "load") return;
    request.plugins = json.value("plugins", request.plugins);
    request.engine = json.at("engine");
    request.provider = json.at("provider");
    request.options = {json.at("threads"), json.at("device"), json.at("precision"), json.at("simplify")};
    json.at("node_precisions").get_to(request.options.node_precisions);
    request.options.cache = json.at("cache");
    request.options.fallback = json.value("fallback", true);
    request.options.max_device_memory = json.value("max_device_memory", size_t{0});
    for (const Json& range : json.value("shape_ranges", Json::array())) {
      request.options.shape_ranges.push_back({range.at("input"), range.at("min").get<Shape>(),
                                              range.at("opt").get<Shape>(), range.at("max").get<Shape>()});
    }
    request.inputs = unpack_all(json.at("inputs"), frame.payload);
    if (json.contains("model")) request.model = unpack(json.at("model"), frame.payload);
    if (!request.model) request.path = json.at("path");
  });
  return request;
}

Frame encode(const Reply& reply, std::string_view kind) {
  Packer packer;
  Json json = Json::object();
  if (!reply.error.empty()) {
    json["error"] = reply.error;
  } else if (kind == kGreeting) {
    json = {{"protocol", kProtocolVersion}, {"slots", true}};
  } else if (kind == "list") {
    json["engines"] = Json::array();
    for (const EngineChoice& engine : reply.engines)
      json["engines"].push_back({{"name", engine.name}, {"provider", engine.provider}});
  } else if (kind == "load") {
    json = {{"version", reply.info.version},           {"device", reply.info.device},
            {"threads", reply.info.threads},           {"import_seconds", reply.info.start_seconds},
            {"load_seconds", reply.info.load_seconds}, {"first_result_seconds", reply.info.first_result_seconds},
            {"base_bytes", reply.memory.base},         {"loaded_bytes", reply.memory.loaded},
            {"peak_bytes", reply.memory.peak},         {"notes", reply.info.notes}};
  } else if (kind == "run") {
    json["outputs"] = packer.pack(reply.outputs);
  } else if (kind == "time") {
    const std::vector<double>& seconds = reply.timing.seconds;
    json["seconds"] = packer.pack(Tensor::from_doubles(DType::kF64, {std::ssize(seconds)}, seconds));
    json["cpu_seconds"] = reply.timing.cpu_seconds;
  } else if (kind == "profile") {
    json = {{"run_seconds", reply.profile.run_seconds}, {"nodes", Json::array()}};
    for (const auto& [name, op, kernel, calls, seconds] : reply.profile.nodes)
      json["nodes"].push_back({{"name", name}, {"op", op}, {"kernel", kernel}, {"calls", calls}, {"seconds", seconds}});
  }
  return packer.finish(json);
}

Reply decode_reply(const Frame& frame, std::string_view kind) {
  Reply reply;
  read_json(frame, [&](const Json& json) {
    if (json.contains("error")) {
      reply.error = json.at("error");
      if (reply.error.empty()) reply.error = "the worker failed without saying why";
    } else if (kind == kGreeting) {
      reply.protocol = json.at("protocol");
      reply.has_slots = json.value("slots", false);
      reply.has_profiler = json.value("profiler", true);
    } else if (kind == "list") {
      for (const Json& engine : json.at("engines")) reply.engines.push_back({engine.at("name"), engine.at("provider")});
    } else if (kind == "load") {
      reply.info = {json.at("version"),
                    json.at("device"),
                    json.at("threads"),
                    json.at("import_seconds"),
                    json.at("load_seconds"),
                    json.at("first_result_seconds"),
                    json.at("notes").get<std::vector<std::string>>()};
      reply.memory = {json.at("base_bytes"), json.at("loaded_bytes"), json.at("peak_bytes")};
    } else if (kind == "run") {
      reply.outputs = unpack_all(json.at("outputs"), frame.payload);
    } else if (kind == "time") {
      reply.timing = {unpack(json.at("seconds"), frame.payload).to_doubles(), json.at("cpu_seconds")};
      if (json.contains("input_seconds")) {
        reply.input_seconds = unpack(json.at("input_seconds"), frame.payload).to_doubles();
        reply.output_seconds = unpack(json.at("output_seconds"), frame.payload).to_doubles();
      }
    } else if (kind == "profile") {
      reply.profile.run_seconds = json.at("run_seconds");
      for (const Json& node : json.at("nodes")) {
        reply.profile.nodes.push_back(
            {node.at("name"), node.at("op"), node.at("kernel"), node.at("calls"), node.at("seconds")});
      }
    }
  });
  return reply;
}

}  // namespace strop
