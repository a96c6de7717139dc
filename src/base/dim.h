#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"

namespace strop {

/// An integer that may depend on a model's free sizes, such as `batch`, `seq + past` or `h / 2`.
///
/// It is kept as a polynomial in canonical form, so `==` means "provably equal" and `!=` only "not provably equal".
/// Arithmetic that overflows fails, and an expression that grows too large becomes a new unknown.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): sizes read as numbers.

  /// A size of zero or more. Symbols with one name are equal.
  static Dim symbol(std::string name);
  /// A size of zero or more that equals only its own copies.
  static Dim unknown();
  /// Like `unknown`, but it may be negative.
  static Dim unknown_integer();

  bool is_constant() const { return terms_ == nullptr; }
  /// The value of a constant. Throws `Unknown` on anything else.
  int64_t value() const;
  /// The name, if this is just a named symbol; otherwise empty.
  std::string_view name() const;
  /// Bounds that hold for every value of the symbols. The extremes of `int64_t` stand for "none".
  int64_t lower_bound() const;
  int64_t upper_bound() const;
  /// Replaces each named symbol for which `lookup` has a value.
  Dim substitute(const std::function<std::optional<Dim>(std::string_view)>& lookup) const;
  size_t hash() const;

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

 private:
  friend struct DimAlgebra;
  struct Terms;

  int64_t constant_;
  std::shared_ptr<const Terms> terms_;
};

using Dims = std::vector<Dim>;

/// Thrown where inference needs something that is not known until the run. It is no fault: whoever drives the
/// inference catches it and keeps what was worked out so far.
struct Unknown {};

/// These two fail on a constant divisor of zero. The remainder has the divisor's sign.
Dim floor_div(const Dim& a, const Dim& b);
Dim floor_mod(const Dim& a, const Dim& b);
Dim ceil_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The size that two sizes broadcast to. Fails on two constants that do not.
Dim broadcast(const Dim& a, const Dim& b);
/// False only where the two provably differ. Inference checks with this, and the run checks again with constants.
bool may_equal(const Dim& a, const Dim& b);

Dim product(std::span<const Dim> dims);
/// NumPy's rule. Fails on shapes that provably do not broadcast.
Dims broadcast(const Dims& a, const Dims& b);
bool may_equal(const Dims& a, const Dims& b);
bool all_constant(std::span<const Dim> dims);
Dims to_dims(std::span<const int64_t> shape);
/// Throws `Unknown` unless all are constants.
Shape to_shape(std::span<const Dim> dims);
Dims unknown_dims(size_t rank);

/// An unknown prints as `?`.
std::string to_string(const Dim& dim);
std::string to_string(const Dims& dims);

}  // namespace strop
