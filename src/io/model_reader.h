#pragma once

#include <string_view>

#include "graph/model.h"
#include "io/tensor_proto.h"

namespace strop {

/// Reads a `ModelProto`. Throws `WireError` where the bytes are not one, and `Error` where it makes no sense.
Model decode_model(std::string_view message, const TensorSource& source);

}  // namespace strop
