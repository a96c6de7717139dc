#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "serve/client/http_connection.h"

namespace strop::serve {
namespace {

constexpr size_t kLongestErrorShown = 300;

std::string encode_request(const Destination& destination, const std::string& path, const Json& json = {},
                           std::string_view binary = {}) {
  std::string head = fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\n", json.is_null() ? "GET" : "POST", path,
                                 destination.address.authority());
  if (!destination.authorization.empty()) head += fmt::format("Authorization: {}\r\n", destination.authorization);
  if (json.is_null()) return head + "\r\n";
  const std::string text = dump(json, -1);
  if (!binary.empty()) head += fmt::format("{}: {}\r\n", kJsonLengthHeader, text.size());
  return fmt::format("{}Content-Type: application/{}\r\nContent-Length: {}\r\n\r\n{}{}", head,
                     binary.empty() ? "json" : "octet-stream", text.size() + binary.size(), text, binary);
}

Json data_json(const std::string& name, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return tensor.data<std::string_view>();
  if (tensor.dtype() == DType::kBool) return tensor.data<bool>();
  if (tensor.dtype() == DType::kU64) return tensor.data<uint64_t>();
  if (!is_float(tensor.dtype())) return tensor.to_ints();
  const std::vector<double> values = tensor.to_doubles();
  if (!std::ranges::all_of(values, [](double value) { return std::isfinite(value); })) {
    fail("the server takes only JSON, which cannot hold the NaN or infinity in input '{}'", name);
  }
  return values;
}

std::string infer_request(const Destination& destination, const Address& model, const std::vector<NamedTensor>& inputs,
                          bool binary) {
  Json json{{"inputs", Json::array()}};
  std::string raws;
  for (const auto& [name, tensor] : inputs) {
    Json input{{"name", name}, {"datatype", datatype_name(tensor.dtype())}, {"shape", tensor.shape()}};
    if (binary) {
      std::string scratch;
      const std::string_view raw = raw_of(tensor, scratch);
      input["parameters"]["binary_data_size"] = raw.size();
      raws += raw;
    } else {
      input["data"] = data_json(name, tensor.aligned());
    }
    json["inputs"].push_back(std::move(input));
  }
  if (binary) json["parameters"]["binary_data_output"] = true;
  return encode_request(destination, model.model_path() + "/infer", json, raws);
}

std::string error_of(const HttpAnswer& answer) {
  std::string text = answer.body;
  try {
    parse_json(text).at("error").get_to(text);
  } catch (const std::exception&) {  // A gateway's errors have other forms.
  }
  return fmt::format("HTTP {}: {}", answer.status, text.substr(0, kLongestErrorShown));
}

/// The bytes that an answer's JSON says follow it.
size_t binary_bytes(std::string_view json) try {
  const Json answer = parse_json(json);
  const Json& outputs = answer.at("outputs");
  if (!outputs.is_array() || outputs.empty()) fail("the answer has no outputs");
  size_t bytes = 0;
  for (const Json& output : outputs) {
    if (!output.contains("data")) bytes += output.at("parameters").at("binary_data_size").get<size_t>();
  }
  return bytes;
} catch (const Json::exception& error) {
  fail("the answer is not an inference response: {}", error.what());
}

class HttpCaller {
 public:
  HttpCaller(const Destination& destination, std::shared_ptr<const std::string> request)
      : connection_(destination), request_(std::move(request)) {
    connection_.open();
  }

  Exchange operator()() try {
    const HttpAnswer answer = connection_.exchange(*request_);
    if (answer.status == 503 || answer.status == 429) return {Exchange::kRefused, answer.seconds, error_of(answer)};
    if (answer.status != 200) return {Exchange::kFailed, answer.seconds, error_of(answer)};
    // One request tends to get one header, which then need not be parsed again.
    if (checked_json_.empty() || answer.json() != checked_json_) {
      binary_bytes_ = binary_bytes(answer.json());
      checked_json_ = answer.json();
    }
    if (answer.body.size() - answer.json_bytes != binary_bytes_) fail("the answer's tensors have the wrong size");
    return {.seconds = answer.seconds};
  } catch (const Error& error) {
    return {.result = Exchange::kFailed, .reason = error.what()};
  }

 private:
  HttpConnection connection_;
  std::shared_ptr<const std::string> request_;
  std::string checked_json_;
  size_t binary_bytes_ = 0;
};

class HttpClient : public Client {
 public:
  explicit HttpClient(const Destination& destination) : destination_(destination) {}

  ServerMetadata server_metadata() override {
    ServerMetadata server;
    ask(destination_.address.prefix + "/v2", {}, [&](const Json& json) {
      const Json extensions = json.value("extensions", Json());
      server = {json.at("name").get<std::string>(), json.value("version", ""),
                std::count(extensions.begin(), extensions.end(), "binary_tensor_data") > 0};
    });
    return server;
  }

  std::vector<std::string> ready_models() override {
    std::vector<std::string> names;
    ask(destination_.address.prefix + "/v2/repository/index", {{"ready", true}}, [&](const Json& json) {
      for (const Json& model : json) names.push_back(model.at("name").get<std::string>());
    });
    return names;
  }

  std::vector<TensorMetadata> model_inputs(const Address& model) override {
    std::vector<TensorMetadata> inputs;
    ask(model.model_path(), {}, [&](const Json& json) {
      for (const Json& input : json.at("inputs")) {
        inputs.push_back({input.at("name").get<std::string>(), datatype_named(input.at("datatype").get<std::string>()),
                          input.at("shape").get<Shape>()});
      }
    });
    return inputs;
  }

  std::vector<Caller> callers(const Address& model, const std::vector<NamedTensor>& inputs, bool binary,
                              int count) override {
    const auto request = std::make_shared<const std::string>(infer_request(destination_, model, inputs, binary));
    std::vector<Caller> callers(count);
    for (Caller& caller : callers) {
      caller = [state = std::make_shared<HttpCaller>(destination_, request)] { return (*state)(); };
    }
    return callers;
  }

 private:
  void ask(const std::string& path, const Json& body, const std::function<void(const Json&)>& read) const {
    const HttpAnswer answer = HttpConnection(destination_).exchange(encode_request(destination_, path, body));
    if (answer.status != 200) fail("{} got {}", path, error_of(answer));
    try {
      read(parse_json(answer.body));
    } catch (const Json::exception& error) {
      fail("the answer to {} is not the Open Inference Protocol's: {}", path, error.what());
    }
  }

  Destination destination_;
};

}  // namespace

std::unique_ptr<Client> http_client(const Destination& destination) {
  return std::make_unique<HttpClient>(destination);
}

}  // namespace strop::serve
