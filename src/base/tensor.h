#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"

namespace strop {

class DeviceMemory;

/// A value at run time: a dense row-major array, a sequence or a map. Copies share their elements, and only the code
/// that made a tensor writes to it. A default-constructed tensor is an absent operand or an empty optional.
class Tensor {
 public:
  Tensor() = default;
  /// Uninitialised, except that strings start empty.
  Tensor(DType dtype, Shape shape);

  static Tensor zeros(DType dtype, Shape shape);
  /// Views memory that is not Strop's, such as a mapped file or a caller's array. It may be unaligned; `owner`, which
  /// may be null, keeps it alive.
  static Tensor borrow(DType dtype, Shape shape, const void* data, std::shared_ptr<const void> owner);
  /// Views memory on a device. Of what reads elements, only `on_host` and `clone` may be called on it. `borrowed` says
  /// that the elements are a caller's.
  static Tensor on_device(DType dtype, Shape shape, const void* data, std::shared_ptr<const DeviceMemory> memory,
                          bool borrowed = false);
  static Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);
  static Tensor from_ints(DType dtype, Shape shape, std::span<const int64_t> values);
  static Tensor from_strings(Shape shape, std::vector<std::string> values);
  static Tensor scalar(DType dtype, double value);
  /// An int64 vector.
  static Tensor vector(std::span<const int64_t> values);
  static Tensor sequence(DType item_dtype, std::vector<Tensor> items);
  /// `keys` and `values` are vectors of one length, and become `items()`.
  static Tensor map(Tensor keys, Tensor values);

  explicit operator bool() const { return dtype_ != DType::kUndefined; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  size_t rank() const { return shape_.size(); }
  /// `axis` may count from the end.
  int64_t dim(int64_t axis) const { return shape_[resolve_axis(axis, rank())]; }
  int64_t size() const { return size_; }
  size_t byte_size() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  /// Null where the elements are on the host.
  const DeviceMemory* device() const { return on_device_ ? static_cast<const DeviceMemory*>(owner_.get()) : nullptr; }
  /// This tensor if its elements are on the host, and otherwise a copy that is.
  Tensor on_host() const;

  const std::byte* bytes() const { return data_; }
  std::byte* mutable_bytes() { return data_; }
  /// Fails unless `T` is the element type. Needs an aligned tensor, as every operand of a reference kernel is.
  template <typename T>
  std::span<const T> data() const {
    check_dtype(dtype_of<T>());
    return {reinterpret_cast<const T*>(data_), static_cast<size_t>(size_)};
  }
  template <typename T>
  std::span<T> mutable_data() {
    check_dtype(dtype_of<T>());
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_)};
  }
  /// Fails unless this is a sequence or a map.
  const std::vector<Tensor>& items() const;
  DType item_dtype() const { return item_dtype_; }

  // Conversions from and to any numeric type, as `base/convert.h` defines them.
  std::vector<double> to_doubles() const;
  Ints to_ints() const;
  /// These two fail unless there is exactly one element.
  double to_double() const;
  int64_t to_int() const;
  /// These two fail unless the number of values is `size()`.
  void assign(std::span<const double> values);
  void assign(std::span<const int64_t> values);
  Tensor cast(DType dtype) const;

  /// The same elements, shared, in another shape.
  Tensor reshaped(Shape shape) const;
  /// A new tensor that holds `shape` elements read from `offset` with `strides`, all in elements. The caller keeps
  /// them in range. This is a transpose, a slice or a broadcast.
  Tensor strided(Shape shape, std::span<const int64_t> strides, int64_t offset = 0) const;
  Tensor transposed(std::span<const int64_t> permutation) const;
  /// Fails unless this tensor broadcasts to `shape`.
  Tensor broadcast_to(const Shape& shape) const;

  /// A deep copy. A copy of strings owns their characters, wherever the views pointed.
  Tensor clone() const;
  /// This tensor if Strop owns its memory, and otherwise a copy.
  Tensor owned() const;
  /// This tensor if its elements are aligned, and otherwise a copy.
  Tensor aligned() const;
  /// Whether anything else can see the elements: a borrowed tensor, or one that has copies.
  bool is_shared() const { return borrowed_ || owner_.use_count() > 1; }

  /// The same type, shape and bits, so NaN equals NaN and 0 differs from -0.
  bool same_bits(const Tensor& other) const;

 private:
  void check_dtype(DType expected) const;

  DType dtype_ = DType::kUndefined;
  DType item_dtype_ = DType::kUndefined;
  bool borrowed_ = false;
  bool on_device_ = false;
  Shape shape_;
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// Such as `float32[1, 3]`.
std::string describe(const Tensor& tensor);

}  // namespace strop
