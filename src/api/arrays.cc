#include "api/arrays.h"

#include <cstring>

#include "api/boundary.h"
#include "backends/cuda/run/tensors.h"
#include "base/clean_bits.h"
#include "base/device.h"
#include "base/limits.h"

namespace strop::api {
namespace {

/// The containers are outside ONNX's numbers, which may grow.
DType dtype_numbered(int32_t number) {
  if (number == STROP_UNDEFINED) return DType::kUndefined;
  if (number == STROP_SEQUENCE) return DType::kSequence;
  return number == STROP_MAP ? DType::kMap : dtype_from_onnx(number);
}

size_t element_size(DType dtype) {
  if (is_container(dtype)) return sizeof(strop_array);
  return dtype == DType::kString ? sizeof(strop_string) : size_of(dtype);
}

Tensor to_strings(Shape shape, std::span<const strop_string> given) {
  std::vector<std::string> strings;
  strings.reserve(given.size());
  for (const strop_string& text : given)
    strings.emplace_back(text.size == 0 ? "" : not_null(text.data, "a string's data"), text.size);
  return Tensor::from_strings(std::move(shape), std::move(strings));
}

Tensor to_container(DType dtype, DType item_dtype, std::vector<Tensor> items) {
  for (const Tensor& item : items) {
    if (!item) fail("a {} cannot hold an undefined array", name_of(dtype));
    if (dtype == DType::kSequence && item.dtype() != items[0].dtype())
      fail("a sequence cannot hold both {} and {}", name_of(items[0].dtype()), name_of(item.dtype()));
  }
  if (dtype == DType::kSequence) {
    if (!items.empty()) item_dtype = items[0].dtype();
    return Tensor::sequence(item_dtype, std::move(items));
  }
  if (items.size() != 2 || items[0].rank() != 1 || items[0].shape() != items[1].shape())
    fail("a map is two vectors of one length: its keys and its values");
  return Tensor::map(items[0], items[1]);
}

Shape checked_shape(const strop_array& array, DType dtype) {
  if (array.rank < 0 || array.rank > static_cast<int32_t>(kMaxRank))
    fail("rank must be from 0 to {}, not {}", kMaxRank, array.rank);
  if (array.rank > 0) not_null(array.shape, "shape");
  Shape shape(array.shape, array.shape + array.rank);
  const int64_t count = element_count(shape);
  const auto bytes = static_cast<size_t>(checked_mul(count, static_cast<int64_t>(element_size(dtype))));
  if (array.byte_size != bytes)
    fail("{}{} takes {} bytes, but byte_size is {}", name_of(dtype), to_string(shape), bytes, array.byte_size);
  if (count > 0) not_null(array.data, "data");
  return shape;
}

Tensor convert(const strop_array& array, DType item_dtype, int depth) {
  const DType dtype = dtype_numbered(array.dtype);
  if (dtype == DType::kUndefined) return {};
  Shape shape = checked_shape(array, dtype);
  const size_t count = array.byte_size / element_size(dtype);
  if (dtype == DType::kString)
    return to_strings(std::move(shape), {static_cast<const strop_string*>(array.data), count});
  if (!is_container(dtype))
    return with_clean_bits(Tensor::borrow(dtype, std::move(shape), array.data, nullptr).aligned());

  if (array.rank != 1) fail("a {} has rank 1, not {}", name_of(dtype), array.rank);
  if (depth >= kMaxNesting) fail("containers are nested more than {} deep", kMaxNesting);
  std::vector<Tensor> items;
  for (const strop_array& item : std::span(static_cast<const strop_array*>(array.data), count))
    items.push_back(convert(item, DType::kUndefined, depth + 1));
  return to_container(dtype, item_dtype, std::move(items));
}

}  // namespace

int32_t number_of(DType dtype) {
  if (dtype == DType::kSequence) return STROP_SEQUENCE;
  return dtype == DType::kMap ? STROP_MAP : static_cast<int32_t>(dtype);
}

Tensor to_tensor(const strop_array& array, DType item_dtype) { return convert(array, item_dtype, 0); }

Tensor to_device_tensor(const strop_array& array, int ordinal, std::optional<uintptr_t> stream) {
  const DType dtype = dtype_numbered(array.dtype);
  if (dtype == DType::kUndefined) return {};
  return cuda::borrow_tensor(dtype, checked_shape(array, dtype), array.data, ordinal, stream);
}

}  // namespace strop::api

strop_outputs::strop_outputs(std::vector<strop::Tensor> results, strop::api::Names result_names)
    : tensors_(std::move(results)), names_(std::move(result_names)) {
  arrays.reserve(tensors_.size());
  for (size_t i = 0; i < tensors_.size(); ++i) arrays.push_back(view(tensors_[i], (*names_)[i].c_str()));
}

int32_t strop_outputs::device_of(size_t index) const {
  const strop::DeviceMemory* memory = index < tensors_.size() ? tensors_[index].device() : nullptr;
  return memory != nullptr ? memory->ordinal() : STROP_HOST;
}

strop_array strop_outputs::view(const strop::Tensor& tensor, const char* name) {
  const int32_t dtype = strop::api::number_of(tensor.dtype());
  if (is_container(tensor.dtype())) {
    Items& items = items_.emplace_front();
    for (const strop::Tensor& item : tensor.items()) items.arrays.push_back(view(item, name));
    items.count = std::ssize(items.arrays);
    return {name, dtype, 1, &items.count, items.arrays.data(), std::span(items.arrays).size_bytes()};
  }
  const auto rank = static_cast<int32_t>(tensor.rank());
  if (dtype != STROP_STRING) return {name, dtype, rank, tensor.shape().data(), tensor.bytes(), tensor.byte_size()};
  std::vector<strop_string>& strings = strings_.emplace_front();
  for (const std::string_view text : tensor.data<std::string_view>()) strings.push_back({text.data(), text.size()});
  return {name, dtype, rank, tensor.shape().data(), strings.data(), std::span(strings).size_bytes()};
}

using namespace strop::api;

const char* strop_dtype_name(int32_t dtype) {
  const char* name = nullptr;
  strop_status_free(guarded([&] { name = name_of(dtype_numbered(dtype)).data(); }));  // Each is a whole literal.
  return name;
}

size_t strop_dtype_size(int32_t dtype) {
  size_t size = 0;
  strop_status_free(guarded([&] { size = element_size(dtype_numbered(dtype)); }));
  return size;
}

size_t strop_outputs_count(const strop_outputs* outputs) { return outputs != nullptr ? outputs->arrays.size() : 0; }

const strop_array* strop_outputs_at(const strop_outputs* outputs, size_t index) {
  return index < strop_outputs_count(outputs) ? &outputs->arrays[index] : nullptr;
}

const strop_array* strop_outputs_find(const strop_outputs* outputs, const char* name) {
  if (outputs == nullptr || name == nullptr) return nullptr;
  for (const strop_array& array : outputs->arrays) {
    if (std::strcmp(array.name, name) == 0) return &array;
  }
  return nullptr;
}

int32_t strop_outputs_device(const strop_outputs* outputs, size_t index) {
  return outputs != nullptr ? outputs->device_of(index) : STROP_HOST;
}

void strop_outputs_free(strop_outputs* outputs) { delete outputs; }
