#include <algorithm>
#include <cmath>

#include "serve/http/inference.h"
#include "serve/http/json_reader.h"

namespace strop::serve {
namespace {

// Far above any model's inputs or outputs. Each costs more memory than the bytes that name it.
constexpr size_t kMaxTensors = 4096;

/// Calls `element(index)` to read each. The list is flat, or nested exactly as `shape` is.
template <typename Element>
void read_elements(JsonReader& json, const Shape& shape, const Element& element) {
  const int64_t count = element_count(shape);
  int64_t index = 0;
  const auto read_one = [&] {
    if (index == count) fail("the data has more than the {} elements of the shape {}", count, to_string(shape));
    element(index++);
  };
  const auto read_nested = [&](const auto& self, size_t axis) -> void {
    if (axis == shape.size()) return read_one();
    int64_t length = 0;
    json.array([&] {
      ++length;
      self(self, axis + 1);
    });
    if (length != shape[axis]) fail("the data is not nested as the shape {} is", to_string(shape));
  };
  JsonReader ahead = json;
  const bool is_list = ahead.enter_list();
  if (shape.empty() ? !is_list : ahead.peek() == '[') return read_nested(read_nested, 0);
  json.array(read_one);
  if (index != count) fail("the data has {} elements, but the shape {} has {}", index, to_string(shape), count);
}

template <typename T>
Tensor read_array(JsonReader& json, const Shape& shape, T (JsonReader::*read)()) {
  Tensor tensor(dtype_of<T>(), shape);
  T* values = tensor.mutable_data<T>().data();
  read_elements(json, shape, [&](int64_t i) { values[i] = (json.*read)(); });
  return tensor;
}

Tensor read_narrow_integers(JsonReader& json, DType dtype, const Shape& shape) {
  const Tensor wide = read_array(json, shape, &JsonReader::integer);
  const int64_t end = int64_t{1} << (bits_of(dtype) - (is_signed(dtype) ? 1 : 0));
  for (const int64_t value : wide.data<int64_t>()) {
    if (value >= end || value < (is_signed(dtype) ? -end : 0))
      fail("{} is out of the range of {}", value, datatype_name(dtype));
  }
  return wide.cast(dtype);
}

Tensor read_narrow_floats(JsonReader& json, DType dtype, const Shape& shape) {
  const Tensor wide = read_array(json, shape, &JsonReader::number);
  Tensor narrow = wide.cast(dtype);
  const std::vector<double> rounded = narrow.to_doubles();
  for (size_t i = 0; i < rounded.size(); ++i) {
    const double value = wide.data<double>()[i];
    if (std::isfinite(value) && !std::isfinite(rounded[i]))
      fail("{} is out of the range of {}", value, datatype_name(dtype));
  }
  return narrow;
}

class Decoder {
 public:
  Decoder(const HttpRequest& http, const std::function<void(uint64_t)>& will_allocate)
      : http_(http),
        will_allocate_(will_allocate),
        json_(http.body.substr(0, http.json_bytes.value_or(std::string_view::npos))) {
    if (json_.remaining() < http.json_bytes.value_or(0)) fail("{} is more than the body's length", kJsonLengthHeader);
    raw_ = http.body.substr(json_.remaining());
  }

  DecodedInference decode() {
    bool has_inputs = false;
    json_.object([&](const std::string& key) {
      if (json_.null()) return;
      if (key == "inputs") {
        has_inputs = true;
        json_.array([&] { read_input(); });
      } else if (key == "outputs") {
        json_.array([&] { read_output(); });
      } else if (key == "id") {
        out_.form.id = json_.string();
      } else if (key == "parameters") {
        json_.object([&](const std::string& name) { read_request_parameter(name); });
      } else {
        json_.skip();
      }
    });
    json_.finish();
    if (!has_inputs) fail("the request has no 'inputs'");
    if (!raw_.empty()) fail("{} bytes after the JSON belong to no input", raw_.size());
    return std::move(out_);
  }

 private:
  struct Input {
    std::optional<std::string> name;
    DType dtype = DType::kUndefined;
    std::optional<Shape> shape;
    std::optional<uint64_t> raw_bytes;
    /// Where the data starts, if it came before its shape or type.
    std::optional<JsonReader> data;
    Tensor tensor;
  };

  void skip_parameter(const std::string& name) {
    const std::string_view value = json_.skip();
    check_parameter(name, value != "0" && value != "false" && value != "\"\"" && value != "null");
  }

  void read_request_parameter(const std::string& name) {
    if (name == "binary_data_output") {
      out_.form.binary = json_.boolean();
    } else if (name == "timeout") {
      const auto microseconds = std::min<uint64_t>(json_.unsigned_integer(), uint64_t{1} << 40);
      if (microseconds > 0) out_.request.deadline = Clock::now() + std::chrono::microseconds(microseconds);
    } else {
      skip_parameter(name);
    }
  }

  void read_output() {
    std::optional<std::string> name;
    std::optional<bool> binary;
    json_.object([&](const std::string& key) {
      if (json_.null()) return;
      if (key == "name") {
        name = json_.string();
      } else if (key == "parameters") {
        json_.object([&](const std::string& parameter) {
          if (parameter != "binary_data") return skip_parameter(parameter);
          binary = json_.boolean();
        });
      } else {
        json_.skip();
      }
    });
    if (!name) fail("an output has no 'name'");
    if (out_.request.outputs.size() == kMaxTensors) fail("a request has at most {} outputs", kMaxTensors);
    out_.request.outputs.push_back(std::move(*name));
    out_.form.binary_outputs.push_back(binary);
  }

  Shape read_shape() {
    Shape shape;
    json_.array([&] {
      shape.push_back(json_.integer());
      checked_element_count(shape);
    });
    return shape;
  }

  Tensor read_data(JsonReader& json, DType dtype, const Shape& shape) const {
    const auto count = static_cast<uint64_t>(element_count(shape));
    // An element takes a character and a comma at least.
    if (count > json.remaining() / 2)
      fail("the data has fewer than the {} elements of the shape {}", count, to_string(shape));
    const bool direct = dtype == DType::kF32 || dtype == DType::kBool;
    will_allocate_(count * (dtype == DType::kString ? kStringBytes : direct ? size_of(dtype) : sizeof(double)));
    if (dtype == DType::kF32) return read_array(json, shape, &JsonReader::single);
    if (dtype == DType::kF64) return read_array(json, shape, &JsonReader::number);
    if (dtype == DType::kI64) return read_array(json, shape, &JsonReader::integer);
    if (dtype == DType::kU64) return read_array(json, shape, &JsonReader::unsigned_integer);
    if (dtype == DType::kBool) return read_array(json, shape, &JsonReader::boolean);
    if (is_integer(dtype)) return read_narrow_integers(json, dtype, shape);
    if (is_float(dtype)) return read_narrow_floats(json, dtype, shape);
    std::vector<std::string> strings;
    read_elements(json, shape, [&](int64_t) { strings.push_back(json.string()); });
    return Tensor::from_strings(shape, std::move(strings));
  }

  void read_member(const std::string& key, Input& input) {
    if (json_.null()) return;
    if ((key == "datatype" && input.dtype != DType::kUndefined) || (key == "shape" && input.shape) ||
        (key == "data" && (input.tensor || input.data))) {
      fail("'{}' is given twice", key);
    }
    if (key == "name") {
      input.name = json_.string();
    } else if (key == "datatype") {
      input.dtype = datatype_named(json_.string());
    } else if (key == "shape") {
      input.shape = read_shape();
    } else if (key == "parameters") {
      json_.object([&](const std::string& name) {
        if (name != "binary_data_size") return skip_parameter(name);
        input.raw_bytes = json_.unsigned_integer();
      });
    } else if (key == "data" && input.shape && input.dtype != DType::kUndefined) {
      input.tensor = read_data(json_, input.dtype, *input.shape);
    } else {
      if (key == "data") input.data = json_;
      json_.skip();
    }
  }

  Tensor complete(Input& input) {
    if (!input.shape || input.dtype == DType::kUndefined) fail("it needs a 'shape' and a 'datatype'");
    if ((input.tensor || input.data) == input.raw_bytes.has_value())
      fail("it needs either 'data' or a 'binary_data_size'");
    if (input.data) return read_data(*input.data, input.dtype, *input.shape);
    if (!input.raw_bytes) return std::move(input.tensor);
    if (*input.raw_bytes > raw_.size())
      fail("its binary_data_size is {}, but {} bytes are left after the JSON", *input.raw_bytes, raw_.size());
    const std::string_view bytes = raw_.substr(0, *input.raw_bytes);
    raw_.remove_prefix(bytes.size());
    if (input.dtype == DType::kString)
      will_allocate_(std::min<uint64_t>(element_count(*input.shape), bytes.size() / 4) * kStringBytes + bytes.size());
    return tensor_from_raw(input.dtype, *input.shape, bytes, http_.body_owner);
  }

  void read_input() {
    const size_t position = out_.request.inputs.size();
    if (position == kMaxTensors) fail("a request has at most {} inputs", kMaxTensors);
    Input input;
    try {
      json_.object([&](const std::string& key) { read_member(key, input); });
      if (!input.name) fail("it has no 'name'");
      out_.request.inputs.push_back({*input.name, complete(input)});
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      fail("input {}: {}", input.name ? fmt::format("'{:.200}'", *input.name) : std::to_string(position), error.what());
    }
  }

  static constexpr size_t kStringBytes = sizeof(std::string) + sizeof(std::string_view);

  const HttpRequest& http_;
  const std::function<void(uint64_t)>& will_allocate_;
  JsonReader json_;
  std::string_view raw_;
  DecodedInference out_;
};

}  // namespace

DecodedInference decode_inference(const HttpRequest& http, const std::function<void(uint64_t)>& will_allocate) {
  if (http.json_bytes == 0) refuse(Status::kUnsupported, "a raw tensor without JSON before it is not supported");
  return Decoder(http, will_allocate).decode();
}

}  // namespace strop::serve
