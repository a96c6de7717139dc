#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/memory.h"
#include "serve/http/inference.h"

namespace strop::serve {
namespace {

void append_string(std::string& out, std::string_view text) {
  if (std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; })) {
    out.append(1, '"').append(text).append(1, '"');
    return;
  }
  try {
    out += nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail("the answer has a string that is not UTF-8, which JSON cannot carry: ask for binary_data");
  }
}

/// Spelled as Python reads them. JSON has no NaN or infinity, and takes `-0` for the integer.
template <typename T>
std::string_view special_name(T value) {
  if constexpr (std::is_same_v<T, bool>) return value ? "true" : "false";
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return "NaN";
    if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
    if (value == 0 && std::signbit(value)) return "-0.0";
  }
  return {};
}

/// Each with the fewest digits that read back exactly, and a comma after it.
template <typename T>
void append_numbers(std::string& out, const Tensor& given) {
  const Tensor tensor = (given.dtype() == dtype_of<T>() ? given : given.cast(dtype_of<T>())).aligned();
  std::array<char, 32> text = {};
  check_memory(tensor.size(), text.size());
  for (const T value : tensor.data<T>()) {
    if (const std::string_view name = special_name(value); !name.empty()) {
      out += name;
    } else if constexpr (!std::is_same_v<T, bool>) {
      out.append(text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr - text.data());
    }
    out += ',';
  }
}

void close_list(std::string& out) {
  if (out.back() == ',') out.pop_back();
  out += ']';
}

void append_elements(std::string& out, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kBool) return append_numbers<bool>(out, tensor);
  if (dtype == DType::kF64) return append_numbers<double>(out, tensor);
  if (dtype == DType::kU64) return append_numbers<uint64_t>(out, tensor);
  if (is_float(dtype)) return append_numbers<float>(out, tensor);
  if (is_integer(dtype)) return append_numbers<int64_t>(out, tensor);
  for (const std::string_view text : tensor.data<std::string_view>()) {
    append_string(out, text);
    out += ',';
  }
}

/// A tensor whose bytes are the raw form.
Tensor as_raw(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) return tensor;
  auto raw = std::make_shared<std::string>();
  raw_of(tensor, *raw);
  return Tensor::borrow(DType::kU8, {std::ssize(*raw)}, raw->data(), raw);
}

}  // namespace

HttpResponse encode_inference(const InferResponse& response, const AnswerForm& form) {
  HttpResponse http;
  std::string& out = http.body;
  out.reserve(512);
  out += R"({"model_name":)";
  append_string(out, response.model);
  out += R"(,"model_version":)";
  append_string(out, response.version);
  if (form.id) append_string(out += R"(,"id":)", *form.id);
  out += R"(,"outputs":[)";
  for (size_t i = 0; i < response.outputs.size(); ++i) {
    const auto& [name, tensor] = response.outputs[i];
    append_string(out += R"({"name":)", name);
    fmt::format_to(std::back_inserter(out), R"(,"datatype":"{}","shape":[{}],)", datatype_name(tensor.dtype()),
                   fmt::join(tensor.shape(), ","));
    if (i < form.binary_outputs.size() ? form.binary_outputs[i].value_or(form.binary) : form.binary) {
      http.tensors.push_back(as_raw(tensor));
      out += fmt::format(R"("parameters":{{"binary_data_size":{}}})", http.tensors.back().byte_size());
    } else {
      append_elements(out += R"("data":[)", tensor);
      close_list(out);
    }
    out += "},";
  }
  close_list(out);
  out += '}';
  if (!http.tensors.empty()) {
    http.content_type = "application/octet-stream";
    http.headers = fmt::format("{}: {}\r\n", kJsonLengthHeader, out.size());
  }
  return http;
}

}  // namespace strop::serve
