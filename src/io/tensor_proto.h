#pragma once

#include <memory>
#include <string_view>

#include "base/tensor.h"
#include "io/external_data.h"
#include "io/wire.h"

namespace strop {

/// Where the bytes of a message come from.
struct TensorSource {
  std::shared_ptr<const void> owner;
  /// Null where there is no folder to look in.
  ExternalFiles* external = nullptr;
};

NamedTensor decode_tensor(std::string_view message, const TensorSource& source);
/// Gives the dense tensor that a `SparseTensorProto` stands for.
NamedTensor decode_sparse_tensor(std::string_view message, const TensorSource& source);

/// A `TensorProto`. All but small tensors go to `external`, if there is one.
Message encode_tensor(const Tensor& tensor, std::string_view name, ExternalLayout* external = nullptr);

}  // namespace strop
