#include "io/attribute_proto.h"

#include <cstring>

#include "io/onnx_fields.h"

namespace strop {
namespace {

namespace field = fields::attribute;
namespace type = fields::attribute_type;

struct AttributeFields {
  std::string name;
  std::string reference;
  int type = 0;
  /// The type that the value's field suggests. The oldest files state none.
  int apparent_type = 0;
  float real = 0;
  int64_t integer = 0;
  /// A string or a message.
  std::string_view bytes;
  std::vector<float> reals;
  Ints integers;
  std::vector<std::string> strings;
};

void append_reals(std::string_view bytes, std::vector<float>& to) {
  if (bytes.empty()) return;
  const size_t old_size = to.size();
  to.resize(old_size + bytes.size() / sizeof(float));
  std::memcpy(&to[old_size], bytes.data(), bytes.size());
}

/// Stores a field that holds the attribute's value, and returns the type that goes with it; 0 for any other field.
int read_value(const FieldReader& reader, AttributeFields& to) {
  switch (reader.number()) {
    case field::kFloat:
      to.real = reader.real();
      return type::kFloat;
    case field::kInt:
      to.integer = reader.integer();
      return type::kInt;
    case field::kString:
      to.bytes = reader.bytes();
      return type::kString;
    case field::kTensor:
      to.bytes = reader.bytes();
      return type::kTensor;
    case field::kGraph:
      to.bytes = reader.bytes();
      return type::kGraph;
    case field::kSparseTensor:
      to.bytes = reader.bytes();
      return type::kSparseTensor;
    case field::kFloats:
      append_reals(reader.fixed(sizeof(float)), to.reals);
      return type::kFloats;
    case field::kInts:
      reader.append_integers(to.integers);
      return type::kInts;
    case field::kStrings:
      to.strings.emplace_back(reader.bytes());
      return type::kStrings;
    case field::kGraphs:
      return type::kGraphs;
    default:
      return 0;
  }
}

AttributeFields read_fields(std::string_view message) {
  AttributeFields attribute;
  for (FieldReader reader(message); reader.next();) {
    if (reader.number() == field::kName) attribute.name = reader.bytes();
    if (reader.number() == field::kReference) attribute.reference = reader.bytes();
    if (reader.number() == field::kType) attribute.type = static_cast<int>(reader.integer());
    if (const int apparent = read_value(reader, attribute)) attribute.apparent_type = apparent;
  }
  if (attribute.type == 0) attribute.type = attribute.apparent_type;
  return attribute;
}

/// Adds a value to the message, and returns its type.
struct ValueEncoder {
  Message& message;
  ExternalLayout* external;
  const std::function<Message(const Graph&)>& encode_graph;

  int operator()(int64_t value) const {
    message.add_integer(field::kInt, value);
    return type::kInt;
  }
  int operator()(float value) const {
    message.add_real(field::kFloat, value);
    return type::kFloat;
  }
  int operator()(const std::string& value) const {
    message.add_bytes(field::kString, value);
    return type::kString;
  }
  int operator()(const Tensor& value) const {
    message.add_message(field::kTensor, encode_tensor(value, {}, external));
    return type::kTensor;
  }
  int operator()(const Ints& values) const {
    for (const int64_t value : values) message.add_integer(field::kInts, value);
    return type::kInts;
  }
  int operator()(const std::vector<float>& values) const {
    for (const float value : values) message.add_real(field::kFloats, value);
    return type::kFloats;
  }
  int operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) message.add_bytes(field::kStrings, value);
    return type::kStrings;
  }
  int operator()(const std::shared_ptr<Graph>& graph) const {
    message.add_message(field::kGraph, encode_graph(*graph));
    return type::kGraph;
  }
  int operator()(const AttributeReference& reference) const {
    message.add_bytes(field::kReference, reference.name);
    return reference.type;
  }
  int operator()(const OpaqueAttribute& opaque) const {
    int stated_type = 0;
    for (FieldReader reader(opaque.encoded); reader.next();) {
      if (reader.number() == field::kType) {
        stated_type = static_cast<int>(reader.integer());
      } else if (reader.number() != field::kName) {
        message.add_encoded(reader.encoded());
      }
    }
    return stated_type;
  }
};

}  // namespace

Attribute decode_attribute(std::string_view message, const TensorSource& source, bool densify,
                           const std::function<std::shared_ptr<Graph>(std::string_view)>& make_graph) {
  AttributeFields read = read_fields(message);
  const auto value = [&]() -> Attribute::Payload {
    if (!read.reference.empty()) return AttributeReference{read.reference, read.type};
    if (read.type == type::kSparseTensor && densify) return decode_sparse_tensor(read.bytes, source).tensor;
    switch (read.type) {
      case type::kFloat:
        return read.real;
      case type::kInt:
        return read.integer;
      case type::kString:
        return std::string(read.bytes);
      case type::kTensor:
        return decode_tensor(read.bytes, source).tensor;
      case type::kGraph:
        return make_graph(read.bytes);
      case type::kFloats:
        return std::move(read.reals);
      case type::kInts:
        return std::move(read.integers);
      case type::kStrings:
        return std::move(read.strings);
      // Carried along unread, they would lose the outer values that they name. No standard operator has one.
      case type::kGraphs:
        fail("attribute '{}' is a list of graphs, which is not supported", read.name);
      default:
        return OpaqueAttribute{std::string(message)};
    }
  };
  return {read.name, value()};
}

Message encode_attribute(const Attribute& attribute, ExternalLayout* external,
                         const std::function<Message(const Graph&)>& encode_graph) {
  Message message;
  message.add_bytes(field::kName, attribute.name);
  message.add_integer(field::kType, std::visit(ValueEncoder{message, external, encode_graph}, attribute.value));
  return message;
}

}  // namespace strop
