#pragma once

#include <optional>

#include "backends/cuda/run/pool.h"
#include "base/tensor.h"

namespace strop::cuda {

/// A new tensor on the GPU, filled from `from` after the work that is on `stream`.
Tensor copy_to_tensor(const std::shared_ptr<Pool>& pool, DType dtype, const Shape& shape, DevicePointer from,
                      const Handle& stream);

/// Enqueues a copy of a tensor's elements to `to`. The host's are read before this returns, into pinned memory. They
/// cross on `side_stream`, if there is one, and so need not wait for the work that is on `stream`.
void copy_from_tensor(Pool& pool, const Tensor& tensor, DevicePointer to, const Handle& stream,
                      const Handle& side_stream = {});

/// A caller's dense elements on a GPU, which are written once the work now on `stream` is done. `owner`, which may be
/// null, keeps them alive.
Tensor borrow_tensor(DType dtype, Shape shape, const void* data, int ordinal, std::optional<uintptr_t> stream,
                     std::shared_ptr<const void> owner);

}  // namespace strop::cuda
