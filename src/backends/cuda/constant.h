#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "base/tensor.h"

namespace strop::cuda {

/// Bytes that kernels only read. They are made when a plan first puts them on the device, so planning moves no data.
class Constant : public std::enable_shared_from_this<Constant> {
 public:
  Constant(DType type, int64_t count, std::function<Tensor()> make, bool shared)
      : dtype(type), size(count), is_shared(shared), make_(std::move(make)) {}
  static std::shared_ptr<const Constant> of(const Tensor& tensor);

  Tensor make() const { return make_(); }
  /// Another form of these elements, such as packed weights. All who give the same `key` share it.
  std::shared_ptr<const Constant> derived(const std::string& key, DType type, int64_t count,
                                          std::function<Tensor(const Tensor&)> convert) const;

  const DType dtype;
  const int64_t size;
  /// Whether it stems from a constant of the graph, and so serves every plan.
  const bool is_shared;

 private:
  std::function<Tensor()> make_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::weak_ptr<const Constant>> derived_;
};

}  // namespace strop::cuda
