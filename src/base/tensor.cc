#include "base/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/convert.h"
#include "base/device.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory.h"
#include "base/strided_copy.h"

namespace strop {
namespace {

struct StringStore {
  std::vector<std::string> strings;
  std::vector<std::string_view> views;
};

int64_t checked_size(DType dtype, const Shape& shape) {
  if (size_of(dtype) == 0) fail("expected a tensor, but got {}", name_of(dtype));
  if (shape.size() > kMaxRank) fail("rank {} is past the limit of {}", shape.size(), kMaxRank);
  return element_count(shape);
}

template <typename Wide>
void convert_in_blocks(const Tensor& from, Tensor& to) {
  std::array<Wide, 512> block;
  const size_t count = from.size();
  for (size_t first = 0; first < count; first += block.size()) {
    const size_t n = std::min(block.size(), count - first);
    widen(from.dtype(), from.bytes() + first * size_of(from.dtype()), n, block.data());
    narrow(block.data(), n, to.dtype(), to.mutable_bytes() + first * size_of(to.dtype()));
  }
}

template <typename Wide>
std::vector<Wide> widened(const Tensor& tensor) {
  check_memory(tensor.size(), sizeof(Wide));
  std::vector<Wide> values(tensor.size());
  widen(tensor.dtype(), tensor.bytes(), values.size(), values.data());
  return values;
}

template <typename Wide>
Wide only_element(const Tensor& tensor) {
  if (tensor.size() != 1) fail("expected one element, but got {}", describe(tensor));
  Wide value;
  widen(tensor.dtype(), tensor.bytes(), 1, &value);
  return value;
}

void require_count(const Tensor& tensor, size_t count) {
  if (static_cast<size_t>(tensor.size()) != count) fail("{} values do not fill {}", count, describe(tensor));
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)), size_(checked_size(dtype, shape_)) {
  std::shared_ptr<std::byte> memory = allocate(byte_size());
  data_ = memory.get();
  owner_ = std::move(memory);
  if (dtype == DType::kString) std::uninitialized_value_construct_n(reinterpret_cast<std::string_view*>(data_), size_);
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  if (dtype != DType::kString) std::memset(tensor.data_, 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner) {
  Tensor tensor;
  tensor.size_ = checked_size(dtype, shape);
  if (tensor.size_ == 0) return {dtype, std::move(shape)};  // So that no kernel sees a null pointer.
  tensor.dtype_ = dtype;
  tensor.borrowed_ = true;
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<std::byte*>(static_cast<const std::byte*>(data));
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::on_device(DType dtype, Shape shape, const void* data, std::shared_ptr<const DeviceMemory> memory,
                         bool borrowed) {
  Tensor tensor;
  tensor.size_ = checked_size(dtype, shape);
  tensor.dtype_ = dtype;
  tensor.borrowed_ = borrowed;
  tensor.on_device_ = true;
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<std::byte*>(static_cast<const std::byte*>(data));
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::on_host() const { return on_device_ ? device()->fetch(*this)() : *this; }

Tensor Tensor::from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  Tensor tensor(dtype, std::move(shape));
  tensor.assign(values);
  return tensor;
}

Tensor Tensor::from_ints(DType dtype, Shape shape, std::span<const int64_t> values) {
  Tensor tensor(dtype, std::move(shape));
  tensor.assign(values);
  return tensor;
}

Tensor Tensor::from_strings(Shape shape, std::vector<std::string> values) {
  const auto store = std::make_shared<StringStore>();
  store->strings = std::move(values);
  store->views.assign(store->strings.begin(), store->strings.end());
  Tensor tensor = borrow(DType::kString, std::move(shape), store->views.data(), store);
  require_count(tensor, store->views.size());
  tensor.borrowed_ = false;
  return tensor;
}

Tensor Tensor::scalar(DType dtype, double value) { return from_doubles(dtype, {}, {&value, 1}); }

Tensor Tensor::vector(std::span<const int64_t> values) {
  return from_ints(DType::kI64, {static_cast<int64_t>(values.size())}, values);
}

Tensor Tensor::sequence(DType item_dtype, std::vector<Tensor> items) {
  Tensor tensor;
  tensor.dtype_ = DType::kSequence;
  tensor.item_dtype_ = item_dtype;
  tensor.borrowed_ = std::any_of(items.begin(), items.end(), [](const Tensor& item) { return item.borrowed_; });
  tensor.owner_ = std::make_shared<std::vector<Tensor>>(std::move(items));
  return tensor;
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if (keys.size() != values.size()) fail("a map has {} keys but {} values", keys.size(), values.size());
  const DType value_dtype = values.dtype();
  Tensor tensor = sequence(value_dtype, {std::move(keys), std::move(values)});
  tensor.dtype_ = DType::kMap;
  return tensor;
}

const std::vector<Tensor>& Tensor::items() const {
  if (!is_container(dtype_)) fail("expected a sequence or a map, but got {}", describe(*this));
  return *static_cast<const std::vector<Tensor>*>(owner_.get());
}

std::vector<double> Tensor::to_doubles() const { return widened<double>(*this); }
Ints Tensor::to_ints() const { return widened<int64_t>(*this); }
double Tensor::to_double() const { return only_element<double>(*this); }
int64_t Tensor::to_int() const { return only_element<int64_t>(*this); }

void Tensor::assign(std::span<const double> values) {
  require_count(*this, values.size());
  narrow(values.data(), values.size(), dtype_, data_);
}

void Tensor::assign(std::span<const int64_t> values) {
  require_count(*this, values.size());
  narrow(values.data(), values.size(), dtype_, data_);
}

Tensor Tensor::cast(DType dtype) const {
  if (dtype == dtype_) return *this;
  Tensor result(dtype, shape_);
  if (is_float(dtype_) || is_float(dtype)) {
    convert_in_blocks<double>(*this, result);
  } else {
    convert_in_blocks<int64_t>(*this, result);
  }
  return result;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (checked_size(dtype_, shape) != size_) fail("cannot reshape {} to {}", describe(*this), to_string(shape));
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::strided(Shape shape, std::span<const int64_t> strides, int64_t offset) const {
  Tensor result(dtype_, std::move(shape));
  if (result.size_ == 0) return result;
  strided_copy(result.shape_, size_of(dtype_), data_ + offset * size_of(dtype_), strides, result.data_,
               dense_strides(result.shape_));
  return dtype_ == DType::kString ? result.clone() : result;
}

Tensor Tensor::transposed(std::span<const int64_t> permutation) const {
  const Ints own = dense_strides(shape_);
  Shape shape;
  Ints strides;
  for (const int64_t axis : permutation) {
    shape.push_back(shape_[axis]);
    strides.push_back(own[axis]);
  }
  return strided(std::move(shape), strides);
}

Tensor Tensor::broadcast_to(const Shape& shape) const {
  if (shape == shape_) return *this;
  const auto fits = [](int64_t own, int64_t wanted) { return own == 1 || own == wanted; };
  if (rank() > shape.size() || !std::equal(shape_.rbegin(), shape_.rend(), shape.rbegin(), fits)) {
    fail("cannot broadcast {} to {}", to_string(shape_), to_string(shape));
  }
  return strided(shape, broadcast_strides(shape_, dense_strides(shape_), shape.size()));
}

Tensor Tensor::clone() const {
  if (!*this) return {};
  if (on_device_) return device()->duplicate(*this);
  if (is_container(dtype_)) {
    std::vector<Tensor> copies;
    for (const Tensor& item : items()) copies.push_back(item.clone());
    Tensor result = sequence(item_dtype_, std::move(copies));
    result.dtype_ = dtype_;
    return result;
  }
  if (dtype_ == DType::kString) {
    const auto views = data<std::string_view>();
    size_t characters = 0;
    for (const std::string_view view : views) characters += view.size() + sizeof(std::string);
    check_memory(characters, 1);
    return from_strings(shape_, std::vector<std::string>(views.begin(), views.end()));
  }
  Tensor result(dtype_, shape_);
  std::memcpy(result.data_, data_, byte_size());
  return result;
}

Tensor Tensor::owned() const { return borrowed_ ? clone() : *this; }

Tensor Tensor::aligned() const {
  const size_t alignment = std::clamp<size_t>(size_of(dtype_), 1, 8);
  return reinterpret_cast<uintptr_t>(data_) % alignment == 0 ? *this : clone();
}

bool Tensor::same_bits(const Tensor& other) const {
  if (dtype_ != other.dtype_ || shape_ != other.shape_) return false;
  if (is_container(dtype_)) {
    return std::equal(items().begin(), items().end(), other.items().begin(), other.items().end(),
                      [](const Tensor& a, const Tensor& b) { return a.same_bits(b); });
  }
  if (data_ == other.data_) return true;
  if (dtype_ != DType::kString) return std::memcmp(data_, other.data_, byte_size()) == 0;
  const auto own = data<std::string_view>();
  return std::equal(own.begin(), own.end(), other.data<std::string_view>().begin());
}

void Tensor::check_dtype(DType expected) const {
  if (dtype_ != expected) fail("expected {}, but got {}", name_of(expected), describe(*this));
}

std::string describe(const Tensor& tensor) {
  if (!tensor) return "nothing";
  if (is_container(tensor.dtype()))
    return fmt::format("{} of {}", name_of(tensor.dtype()), name_of(tensor.item_dtype()));
  return std::string(name_of(tensor.dtype())) + to_string(tensor.shape());
}

}  // namespace strop
