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

/// For tensors that belong to no session.
std::shared_ptr<Pool> common_pool(int ordinal);

// These two take a numeric tensor from either side, and work on the stream of the `StreamScope` or the default one.

Tensor copy_to_device(const std::shared_ptr<Pool>& pool, const Tensor& source);
/// `target` is on a GPU, and has the type and the size of `source`.
void overwrite(const Tensor& target, const Tensor& source);

/// A view of a caller's dense elements on a GPU. Each read follows the work that is on `stream` by then, and the caller
/// keeps them until that stream has done the reads. With no stream, reads follow the default stream's work, and the
/// tensor's last copy waits for them as it goes.
Tensor borrow_tensor(DType dtype, Shape shape, const void* data, int ordinal, std::optional<uintptr_t> stream);

/// Fails unless a session on the GPU `own`, or on none, can read a tensor that is on the GPU `ordinal`.
void check_reachable(int ordinal, std::optional<int> own);

}  // namespace strop::cuda
