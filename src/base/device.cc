#include "base/device.h"

#include <algorithm>
#include <vector>

namespace strop {

void bring_to_host(std::span<Tensor> tensors) {
  if (std::ranges::none_of(tensors, &Tensor::device)) return;
  std::vector<std::function<Tensor()>> arrivals;
  for (const Tensor& tensor : tensors) arrivals.push_back(tensor.device() ? tensor.device()->fetch(tensor) : nullptr);
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (arrivals[i]) tensors[i] = arrivals[i]();
  }
}

}  // namespace strop
