#include "io/tensor_proto.h"

#include <charconv>
#include <cstring>
#include <optional>

#include "io/onnx_fields.h"
#include "io/raw_data.h"

namespace strop {
namespace {

namespace field = fields::tensor;

/// Shape inference in other tools cannot see external tensors, so shapes and axes must stay in the model.
constexpr size_t kSmallestExternal = 1024;
constexpr int64_t kLocationExternal = 1;

struct TensorFields {
  std::string_view name;
  Shape shape;
  int64_t data_type = 0;
  std::optional<std::string_view> raw;
  std::vector<std::string_view> reals;
  Ints integers;
  std::vector<std::string> strings;
  std::vector<std::string_view> external_entries;
  bool is_external = false;
  bool is_segment = false;
};

TensorFields read_fields(std::string_view message) {
  TensorFields tensor;
  for (FieldReader reader(message); reader.next();) {
    switch (reader.number()) {
      case field::kDims:
        reader.append_integers(tensor.shape);
        break;
      case field::kDataType:
        tensor.data_type = reader.integer();
        break;
      case field::kSegment:
        tensor.is_segment = true;
        break;
      case field::kName:
        tensor.name = reader.bytes();
        break;
      case field::kRawData:
        tensor.raw = reader.bytes();
        break;
      case field::kFloatData:
        tensor.reals.push_back(reader.fixed(sizeof(float)));
        break;
      case field::kDoubleData:
        tensor.reals.push_back(reader.fixed(sizeof(double)));
        break;
      case field::kInt32Data:
      case field::kInt64Data:
      case field::kUint64Data:
        reader.append_integers(tensor.integers);
        break;
      case field::kStringData:
        tensor.strings.emplace_back(reader.bytes());
        break;
      case field::kExternalData:
        tensor.external_entries.push_back(reader.bytes());
        break;
      case field::kDataLocation:
        tensor.is_external = reader.integer() == kLocationExternal;
        break;
    }
  }
  return tensor;
}

size_t parse_size(std::string_view key, std::string_view text) {
  size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) fail("its external data has the {} '{}'", key, text);
  return value;
}

SharedBytes external_bytes(const TensorFields& tensor, size_t needed, ExternalFiles* files) {
  std::string location;
  size_t offset = 0;
  size_t length = 0;
  for (const std::string_view entry : tensor.external_entries) {
    const std::string_view key = find_bytes(entry, fields::entry::kKey);
    const std::string_view value = find_bytes(entry, fields::entry::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_size(key, value);
    if (key == "length") length = parse_size(key, value);
  }
  if (files == nullptr) fail("its data is in the external file '{}', so the model must be loaded by path", location);
  if (length == 0) length = needed;
  const SharedBytes& file = files->open(location);
  if (offset > file.view.size() || length > file.view.size() - offset) {
    fail("its external data file '{}' is truncated: it has {} bytes, and {} are needed from offset {}", location,
         file.view.size(), length, offset);
  }
  return {file.view.substr(offset, length), file.owner};
}

SharedBytes join(const std::vector<std::string_view>& pieces) {
  auto joined = std::make_shared<std::string>();
  for (const std::string_view piece : pieces) *joined += piece;
  return {*joined, joined};
}

/// Integer fields hold the bits of an element each, or for 2-bit and 4-bit types a packed byte each.
Tensor from_integers(DType dtype, const Shape& shape, const Ints& integers) {
  const int bits = bits_of(dtype);
  const int64_t count = element_count(shape);
  const bool packed = bits == 2 || bits == 4;
  const size_t needed = packed ? raw_size(dtype, count) : count;
  if (integers.size() != needed) {
    fail("{}{} needs {} values, but there are {}", name_of(dtype), to_string(shape), needed, integers.size());
  }
  if (packed) return read_raw(dtype, shape, {std::string(integers.begin(), integers.end()), nullptr});
  const size_t width = size_of(dtype);
  if (width > sizeof(int64_t)) fail("{} cannot be stored as integers", name_of(dtype));
  Tensor tensor(dtype, shape);
  for (size_t i = 0; i < needed; ++i) {
    int64_t value = integers[i];
    if (dtype == DType::kBool) {
      value = value != 0;
    } else if (bits < 8) {
      value &= (1 << bits) - 1;
    }
    std::memcpy(tensor.mutable_bytes() + i * width, &value, width);
  }
  return tensor;
}

Tensor elements_of(TensorFields& tensor, const TensorSource& source) {
  if (tensor.is_segment) fail("tensors in segments are not supported");
  if (tensor.data_type == 0) fail("it has no element type");
  const DType dtype = dtype_from_onnx(tensor.data_type);
  const int64_t count = checked_element_count(tensor.shape);
  if (dtype == DType::kString) {
    if (std::ssize(tensor.strings) != count) fail("it needs {} strings, but has {}", count, tensor.strings.size());
    return Tensor::from_strings(tensor.shape, std::move(tensor.strings));
  }
  if (tensor.is_external) {
    return read_raw(dtype, tensor.shape, external_bytes(tensor, raw_size(dtype, count), source.external));
  }
  if (tensor.raw && !tensor.raw->empty()) return read_raw(dtype, tensor.shape, {*tensor.raw, source.owner});
  if (!tensor.integers.empty()) {
    if (dtype == DType::kF32 || dtype == DType::kF64) fail("{} cannot be stored as integers", name_of(dtype));
    return from_integers(dtype, tensor.shape, tensor.integers);
  }
  if (!tensor.reals.empty() && is_integer(dtype)) fail("{} cannot be stored as floats", name_of(dtype));
  if (tensor.reals.size() == 1) return read_raw(dtype, tensor.shape, {tensor.reals[0], source.owner});
  return read_raw(dtype, tensor.shape, join(tensor.reals));
}

/// `indices` holds a position in the flattened tensor for each value, or a row of coordinates.
Tensor densify(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const int64_t count = checked_element_count(shape);
  const Shape bounds = indices.rank() == 2 ? shape : Shape{count};
  const Ints coordinates = indices ? indices.to_ints() : Ints();
  if (coordinates.size() != values.size() * bounds.size()) fail("its indices do not match its values");
  if (count == 0 && values.size() > 0) fail("it is empty, but has values");

  const bool is_text = values.dtype() == DType::kString;
  Tensor dense = is_text ? Tensor(values.dtype(), shape) : Tensor::zeros(values.dtype(), shape);
  const size_t width = size_of(values.dtype());
  auto coordinate = coordinates.begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t bound : bounds) {
      if (*coordinate < 0 || *coordinate >= bound) fail("index {} is outside {}", *coordinate, to_string(shape));
      position = position * bound + *coordinate++;
    }
    std::memcpy(dense.mutable_bytes() + position * width, values.bytes() + i * width, width);
  }
  return is_text ? dense.clone() : dense;
}

Message entry(std::string_view key, std::string_view value) {
  Message message;
  message.add_bytes(fields::entry::kKey, key);
  message.add_bytes(fields::entry::kValue, value);
  return message;
}

}  // namespace

NamedTensor decode_tensor(std::string_view message, const TensorSource& source) {
  TensorFields tensor = read_fields(message);
  try {
    return {std::string(tensor.name), elements_of(tensor, source)};
  } catch (const Error& error) {
    if (tensor.name.empty()) fail("a tensor without a name: {}", error.what());
    fail("tensor '{}': {}", tensor.name, error.what());
  }
}

NamedTensor decode_sparse_tensor(std::string_view message, const TensorSource& source) {
  NamedTensor values;
  Tensor indices;
  Shape shape;
  for (FieldReader reader(message); reader.next();) {
    if (reader.number() == fields::sparse_tensor::kValues) values = decode_tensor(reader.bytes(), source);
    if (reader.number() == fields::sparse_tensor::kIndices) indices = decode_tensor(reader.bytes(), source).tensor;
    if (reader.number() == fields::sparse_tensor::kDims) reader.append_integers(shape);
  }
  if (!values.tensor) fail("a sparse tensor has no values");
  try {
    return {values.name, densify(values.tensor, indices, shape)};
  } catch (const Error& error) {
    fail("sparse tensor '{}': {}", values.name, error.what());
  }
}

Message encode_tensor(const Tensor& tensor, std::string_view name, ExternalLayout* external) {
  if (!tensor || is_container(tensor.dtype()))
    fail("'{}' cannot be written as a tensor: it is {}", name, describe(tensor));
  Message message;
  for (const int64_t size : tensor.shape()) message.add_integer(field::kDims, size);
  message.add_integer(field::kDataType, static_cast<int>(tensor.dtype()));
  if (!name.empty()) message.add_bytes(field::kName, name);
  if (tensor.dtype() == DType::kString) {
    for (const std::string_view text : tensor.data<std::string_view>()) message.add_bytes(field::kStringData, text);
    return message;
  }
  const size_t size = raw_size(tensor.dtype(), tensor.size());
  if (external == nullptr || size < kSmallestExternal) {
    message.add_elements(field::kRawData, tensor);
    return message;
  }
  message.add_message(field::kExternalData, entry("location", external->location()));
  message.add_message(field::kExternalData, entry("offset", std::to_string(external->add(tensor))));
  message.add_message(field::kExternalData, entry("length", std::to_string(size)));
  message.add_integer(field::kDataLocation, kLocationExternal);
  return message;
}

}  // namespace strop
