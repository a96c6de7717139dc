#include "io/value_proto.h"

#include <cstring>

#include "base/limits.h"
#include "io/onnx_fields.h"

namespace strop {
namespace {

namespace field = fields::container;

NamedTensor decode_map(std::string_view message, const TensorSource& source, int depth);

NamedTensor decode_container(std::string_view message, const TensorSource& source, int depth) {
  if (depth > kMaxNesting) fail("sequences nest more than {} deep, which is the limit", kMaxNesting);
  std::string name;
  int64_t kind = 0;
  std::vector<Tensor> items;
  for (FieldReader reader(message); reader.next();) {
    switch (reader.number()) {
      case field::kName:
        name = reader.bytes();
        break;
      case field::kKind:
        kind = reader.integer();
        break;
      case field::kTensor:
        items.push_back(decode_tensor(reader.bytes(), source).tensor);
        break;
      case field::kSparseTensor:
        items.push_back(decode_sparse_tensor(reader.bytes(), source).tensor);
        break;
      case field::kMap:
        items.push_back(decode_map(reader.bytes(), source, depth + 1).tensor);
        break;
      case field::kSequence:
      case field::kOptional:
        items.push_back(decode_container(reader.bytes(), source, depth + 1).tensor);
        break;
      default:
        fail("a sequence has the unknown field {}", reader.number());
    }
  }
  if (kind < 0 || kind > fields::container_kind::kOptional) fail("{} is not a kind of sequence", kind);
  if (kind == 0 && items.empty()) return {name, Tensor()};
  const DType item_dtype = items.empty() ? DType::kUndefined : items[0].dtype();
  for (const Tensor& item : items) {
    if (!item) fail("a sequence has an empty item");
    if (item.dtype() != item_dtype) fail("a sequence mixes {} and {}", name_of(item_dtype), name_of(item.dtype()));
  }
  return {name, Tensor::sequence(item_dtype, std::move(items))};
}

/// A map's values are a sequence of scalars in a file, and one vector in memory.
Tensor join_scalars(const Tensor& sequence) {
  if (!sequence || sequence.items().empty()) return Tensor(DType::kF32, {0});
  Tensor vector(sequence.item_dtype(), {std::ssize(sequence.items())});
  std::byte* next = vector.mutable_bytes();
  for (const Tensor& item : sequence.items()) {
    if (item.size() != 1) fail("a map holds {}, and only single values are supported", describe(item));
    std::memcpy(next, item.bytes(), item.byte_size());
    next += item.byte_size();
  }
  return vector.clone();  // Takes over the characters of strings.
}

NamedTensor decode_map(std::string_view message, const TensorSource& source, int depth) {
  std::string name;
  int64_t key_type = 0;
  Ints integers;
  std::vector<std::string> strings;
  Tensor values;
  for (FieldReader reader(message); reader.next();) {
    switch (reader.number()) {
      case fields::map::kName:
        name = reader.bytes();
        break;
      case fields::map::kKeyType:
        key_type = reader.integer();
        break;
      case fields::map::kKeys:
        reader.append_integers(integers);
        break;
      case fields::map::kStringKeys:
        strings.emplace_back(reader.bytes());
        break;
      case fields::map::kValues:
        values = decode_container(reader.bytes(), source, depth + 1).tensor;
        break;
    }
  }
  if (!values) fail("a map has no values");
  const bool by_text = dtype_from_onnx(key_type) == DType::kString;
  Tensor keys = by_text ? Tensor::from_strings({std::ssize(strings)}, strings) : Tensor::vector(integers);
  return {name, Tensor::map(std::move(keys), join_scalars(values))};
}

Message encode_map(const Tensor& map, std::string_view name) {
  const Tensor& keys = map.items()[0];
  const Tensor& values = map.items()[1];
  Message message;
  if (!name.empty()) message.add_bytes(fields::map::kName, name);
  message.add_integer(fields::map::kKeyType, static_cast<int>(keys.dtype()));
  if (keys.dtype() == DType::kString) {
    for (const std::string_view key : keys.data<std::string_view>()) message.add_bytes(fields::map::kStringKeys, key);
  } else {
    for (const int64_t key : keys.to_ints()) message.add_integer(fields::map::kKeys, key);
  }
  std::vector<Tensor> scalars;
  for (int64_t i = 0; i < values.size(); ++i) scalars.push_back(values.strided({}, {}, i));
  message.add_message(fields::map::kValues, encode_value(Tensor::sequence(values.dtype(), std::move(scalars)), {}));
  return message;
}

}  // namespace

NamedTensor decode_value(std::string_view message, const TensorSource& source) {
  if (message.empty()) fail("it is empty");
  try {
    return decode_tensor(message, source);
  } catch (const Error&) {
    for (const auto decode : {decode_container, decode_map}) {
      try {
        return decode(message, source, 0);
      } catch (const Error&) {
        // The fault of the tensor, by far the likeliest kind, is the one to report.
      }
    }
    throw;
  }
}

Message encode_value(const Tensor& value, std::string_view name) {
  if (value.dtype() == DType::kMap) return encode_map(value, name);
  if (value && value.dtype() != DType::kSequence) return encode_tensor(value, name);
  namespace kind = fields::container_kind;
  const bool of_maps = value.item_dtype() == DType::kMap;
  const bool of_sequences = value.item_dtype() == DType::kSequence;
  Message message;
  if (!name.empty()) message.add_bytes(field::kName, name);
  message.add_integer(field::kKind, !value         ? kind::kNone
                                    : of_maps      ? kind::kMap
                                    : of_sequences ? kind::kSequence
                                                   : kind::kTensor);
  if (!value) return message;
  for (const Tensor& item : value.items()) {
    message.add_message(of_maps        ? field::kMap
                        : of_sequences ? field::kSequence
                                       : field::kTensor,
                        encode_value(item, {}));
  }
  return message;
}

}  // namespace strop
