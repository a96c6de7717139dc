#pragma once

#include <optional>
#include <string>

#include "base/dim.h"
#include "base/tensor.h"

namespace strop {

/// Integer and bool tensors of up to this many elements may carry symbolic values.
inline constexpr int64_t kMaxSymbolicElements = 64;

/// What is known of a value before the run. An optional has the fact of what it would hold.
///
/// The accessors throw `Unknown` where the answer is not known, so inference reads as if everything were.
struct Fact {
  Fact() = default;
  Fact(DType type, Dims dims) : dtype(type), shape(std::move(dims)) {}
  /// Everything about a tensor, its value included.
  static Fact of(Tensor tensor);

  DType dtype = DType::kUndefined;
  /// The element type of a sequence's tensors.
  DType item_dtype = DType::kUndefined;
  /// Absent where the rank is unknown, and for containers.
  std::optional<Dims> shape;
  /// The value itself, if it is a constant. It may be an unaligned view of the model's file.
  Tensor value;
  /// The elements of a small integer or bool tensor that is made from shapes, in row-major order.
  std::optional<Dims> symbolic;

  const Dims& dims() const;
  size_t rank() const { return dims().size(); }
  /// `axis` may count from the end; one out of range fails.
  const Dim& dim(int64_t axis) const { return dims()[resolve_axis(axis, rank())]; }
  Dim size() const { return product(dims()); }
  bool has_static_shape() const { return shape && all_constant(*shape); }

  bool is_constant() const { return static_cast<bool>(value); }
  const Tensor& constant() const;
  /// The value, if it is a constant or all its symbolic elements are; otherwise an empty tensor.
  Tensor known_value() const;
  /// The elements of an integer tensor whose values are all known.
  Ints ints() const;
  /// Whether `elements` has something to say: symbolic values, or a small integer or bool constant.
  bool has_elements() const;
  /// The elements of a small integer tensor of known length, with a new unknown for each that is not known.
  Dims elements() const;

  /// Type and shape, without the value.
  Fact type() const;
};

/// Such as `float32[batch, 3, 224, 224]`.
std::string describe(const Fact& fact);

}  // namespace strop
