#pragma once

#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "strop/strop.h"

namespace strop::api {

using Names = std::shared_ptr<const std::vector<std::string>>;

int32_t number_of(DType dtype);

/// Checks the array, and borrows its numbers. `item_dtype` is what an empty sequence would hold.
Tensor to_tensor(const strop_array& array, DType item_dtype);
/// The same for one whose numbers are on a GPU.
Tensor to_device_tensor(const strop_array& array, int ordinal, std::optional<uintptr_t> stream);

}  // namespace strop::api

struct strop_outputs {
  strop_outputs(std::vector<strop::Tensor> results, strop::api::Names result_names);

  int32_t device_of(size_t index) const;

  std::vector<strop_array> arrays;

 private:
  strop_array view(const strop::Tensor& tensor, const char* name);

  /// What the array of a container points to.
  struct Items {
    int64_t count = 0;
    std::vector<strop_array> arrays;
  };

  std::vector<strop::Tensor> tensors_;
  strop::api::Names names_;
  std::forward_list<Items> items_;
  std::forward_list<std::vector<strop_string>> strings_;
};
