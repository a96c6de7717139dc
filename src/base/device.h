#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "base/tensor.h"
#include "base/trace.h"

namespace strop {

/// Keeps the elements of a tensor on a GPU, where the host cannot read them.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual int ordinal() const = 0;
  /// Starts copying `tensor`, which lies here, to the host. The function waits for the copy and returns it.
  virtual std::function<Tensor()> fetch(const Tensor& tensor) const = 0;
  /// A copy of `tensor` on the same device.
  virtual Tensor duplicate(const Tensor& tensor) const = 0;
  /// Makes what is enqueued on `stream` from now on wait until the elements are written.
  virtual void share_with(uintptr_t stream) const = 0;
  /// Returns once they are written.
  virtual void wait() const = 0;
};

/// Replaces each tensor that is on a device with a copy on the host. The copies overlap.
void bring_to_host(std::span<Tensor> tensors);

/// A span from `start_ns` until now, for a copy such as `to the host`.
TraceSpan copy_span(const Tensor& tensor, const char* direction, int64_t start_ns);

/// While it lives, this thread's work for a GPU goes on the caller's CUDA stream, if there is one.
class StreamScope {
 public:
  explicit StreamScope(std::optional<uintptr_t> stream);
  ~StreamScope();
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;

  static std::optional<uintptr_t> current();

 private:
  std::optional<uintptr_t> outer_;
};

}  // namespace strop
