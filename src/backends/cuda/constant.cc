#include "backends/cuda/constant.h"

#include "base/fork.h"

namespace strop::cuda {

std::shared_ptr<const Constant> Constant::of(const Tensor& tensor) {
  return std::make_shared<Constant>(
      tensor.dtype(), tensor.size(), [tensor] { return tensor.aligned(); }, false);
}

std::shared_ptr<const Constant> Constant::derived(const std::string& key, DType type, int64_t count,
                                                  std::function<Tensor(const Tensor&)> convert) const {
  const ForkSafeLock lock(mutex_);
  std::erase_if(derived_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const Constant> form = derived_[key].lock();
  if (form) return form;
  const auto make = [source = shared_from_this(), convert = std::move(convert)] { return convert(source->make()); };
  derived_[key] = form = std::make_shared<Constant>(type, count, make, is_shared);
  return form;
}

}  // namespace strop::cuda
