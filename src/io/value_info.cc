#include "io/value_info.h"

#include <algorithm>
#include <cctype>

#include "base/limits.h"
#include "io/onnx_fields.h"

namespace strop {
namespace {

using fields::tensor_type::kElementType;

/// Exporters write `?`, `-1` or `None` for sizes that have nothing to do with each other.
bool is_placeholder(std::string_view name) {
  return name == "None" || std::ranges::none_of(name, [](uint8_t c) { return std::isalpha(c) || c > 127; });
}

Dim decode_dim(std::string_view message) {
  for (FieldReader field(message); field.next();) {
    if (field.number() == fields::dim::kValue && field.integer() >= 0) return field.integer();
    if (field.number() == fields::dim::kParam && !is_placeholder(field.bytes())) {
      return Dim::symbol(std::string(field.bytes()));
    }
  }
  return Dim::unknown();
}

Dims decode_shape(std::string_view message) {
  Dims dims;
  Shape sizes;
  for (FieldReader field(message); field.next();) {
    if (field.number() != fields::shape::kDim) continue;
    if (dims.size() == kMaxRank) fail("it has more than {} axes, which is the limit", kMaxRank);
    dims.push_back(decode_dim(field.bytes()));
    if (dims.back().is_constant()) sizes.push_back(dims.back().value());
  }
  element_count(sizes);  // Fails on overflow.
  return dims;
}

Fact decode_tensor_type(std::string_view message) {
  Fact fact;
  for (FieldReader field(message); field.next();) {
    if (field.number() == kElementType && field.integer() != 0) fact.dtype = dtype_from_onnx(field.integer());
    if (field.number() == fields::tensor_type::kShape) fact.shape = decode_shape(field.bytes());
  }
  return fact;
}

Port decode_type(std::string_view message, int depth) {
  if (depth > kMaxNesting) fail("its type nests more than {} deep, which is the limit", kMaxNesting);
  Port port;
  for (FieldReader field(message); field.next();) {
    switch (field.number()) {
      case fields::type::kTensor:
      case fields::type::kSparseTensor:
        port.declared = decode_tensor_type(field.bytes());
        break;
      case fields::type::kSequence:
        port.declared = Fact();
        port.declared.dtype = DType::kSequence;
        port.declared.item_dtype = decode_type(find_bytes(field.bytes(), kElementType), depth + 1).declared.dtype;
        break;
      case fields::type::kMap:
        port.declared = Fact();
        port.declared.dtype = DType::kMap;
        port.declared.item_dtype =
            decode_type(find_bytes(field.bytes(), fields::map_type::kValueType), depth + 1).declared.dtype;
        break;
      case fields::type::kOptional:
        port = decode_type(find_bytes(field.bytes(), kElementType), depth + 1);
        port.is_optional = true;
        break;
    }
  }
  return port;
}

Message encode_tensor_type(DType dtype, const std::optional<Dims>& dims) {
  Message tensor;
  tensor.add_integer(kElementType, static_cast<int>(dtype));
  if (dims) {
    Message shape;
    for (const Dim& size : *dims) {
      Message dim;
      if (size.is_constant()) dim.add_integer(fields::dim::kValue, size.value());
      if (!size.name().empty()) dim.add_bytes(fields::dim::kParam, size.name());
      shape.add_message(fields::shape::kDim, dim);
    }
    tensor.add_message(fields::tensor_type::kShape, shape);
  }
  Message type;
  type.add_message(fields::type::kTensor, tensor);
  return type;
}

Message wrap_type(uint32_t container, const Message& element) {
  Message inner, type;
  inner.add_message(kElementType, element);
  type.add_message(container, inner);
  return type;
}

}  // namespace

Port decode_value_info(std::string_view message) {
  const std::string_view name = find_bytes(message, fields::value_info::kName);
  try {
    Port port = decode_type(find_bytes(message, fields::value_info::kType), 0);
    port.name = name;
    return port;
  } catch (const WireError&) {
    throw;
  } catch (const Error& error) {
    fail("the declaration of '{}': {}", name, error.what());
  }
}

bool has_onnx_type(const Fact& fact) {
  const DType element = fact.dtype == DType::kSequence ? fact.item_dtype : fact.dtype;
  return element != DType::kUndefined && !is_container(element);
}

Message encode_value_info(std::string_view name, const Fact& fact, bool is_optional) {
  Message info;
  info.add_bytes(fields::value_info::kName, name);
  if (!has_onnx_type(fact)) return info;
  const Message type = fact.dtype == DType::kSequence
                           ? wrap_type(fields::type::kSequence, encode_tensor_type(fact.item_dtype, std::nullopt))
                           : encode_tensor_type(fact.dtype, fact.shape);
  info.add_message(fields::value_info::kType, is_optional ? wrap_type(fields::type::kOptional, type) : type);
  return info;
}

Message encode_port(std::string_view name, const Port& port, const Fact& inferred) {
  // ONNX infers no type for a subgraph's output that is an initializer, so there the port must give one.
  if (port.encoded.empty() || (inferred.is_constant() && port.declared.dtype == DType::kUndefined)) {
    Fact fact = has_onnx_type(port.declared) ? port.declared : inferred;
    if (!fact.shape) fact.shape = inferred.shape;
    return encode_value_info(name, fact, port.is_optional);
  }
  Message info;
  info.add_bytes(fields::value_info::kName, name);
  for (FieldReader field(port.encoded); field.next();) {
    if (field.number() != fields::value_info::kName) info.add_encoded(field.encoded());
  }
  return info;
}

}  // namespace strop
