#pragma once

#include <string_view>

#include "io/tensor_proto.h"

namespace strop {

/// Reads a `TensorProto`, `SequenceProto`, `OptionalProto` or `MapProto`; nothing in a file says which it is. An
/// optional that holds something has the same bytes as a sequence of one item, and is read as that.
NamedTensor decode_value(std::string_view message, const TensorSource& source);

/// An empty tensor is written as an empty optional.
Message encode_value(const Tensor& value, std::string_view name);

}  // namespace strop
