#include "base/device.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace strop {
namespace {

thread_local std::optional<uintptr_t> current_stream;

}  // namespace

void bring_to_host(std::span<Tensor> tensors) {
  if (std::ranges::none_of(tensors, &Tensor::device)) return;
  std::vector<std::function<Tensor()>> arrivals;
  for (const Tensor& tensor : tensors) arrivals.push_back(tensor.device() ? tensor.device()->fetch(tensor) : nullptr);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (arrivals[i]) tensors[i] = arrivals[i]();
  }
}

TraceSpan copy_span(const Tensor& tensor, const char* direction, int64_t start_ns) {
  const KernelInfo info{"Copy", direction, {}, tensor.shape(), {.bytes = static_cast<double>(tensor.byte_size())}};
  return {std::make_shared<KernelInfo>(info), start_ns, now_ns()};
}

StreamScope::StreamScope(std::optional<uintptr_t> stream) : outer_(std::exchange(current_stream, stream)) {}
StreamScope::~StreamScope() { current_stream = outer_; }
std::optional<uintptr_t> StreamScope::current() { return current_stream; }

}  // namespace strop
