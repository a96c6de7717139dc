#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/shape.h"

namespace strop::cuda {

/// An integer in generated code: a constant plus multiples of variables, quotients and remainders, all of known range.
///
/// The ranges let a division see through a sum, and a quotient and its remainder join again. So an index that has been
/// through reshapes and transposes comes out as a plain offset, and neighbouring elements are seen to be neighbours.
class Index {
 public:
  struct Atom;
  struct Term {
    std::shared_ptr<const Atom> atom;
    int64_t factor;
  };

  Index(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  /// A variable of the kernel, from 0 to `count - 1` wherever the index is used.
  static Index variable(std::string name, int64_t count);

  int64_t constant() const { return constant_; }
  const std::vector<Term>& terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  int64_t min() const;
  int64_t max() const;
  /// Whether the part that varies is a multiple of `step`.
  bool steps_by(int64_t step) const;
  bool operator==(const Index& other) const;

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, int64_t factor);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  /// Both round toward minus infinity. `divisor` is positive.
  friend Index operator/(const Index& a, int64_t divisor) { return a.divide(divisor).first; }
  friend Index operator%(const Index& a, int64_t divisor) { return a.divide(divisor).second; }
  std::pair<Index, Index> divide(int64_t divisor) const;

 private:
  explicit Index(std::shared_ptr<const Atom> atom) : terms_{{std::move(atom), 1}} {}
  /// The terms that are multiples of `step`, divided by it, and the rest, whose least value is from 0 to `step - 1`.
  std::pair<Index, Index> split(int64_t step) const;
  Index rejoined() const;

  std::vector<Term> terms_;
  int64_t constant_ = 0;
};

/// It is never negative.
struct Index::Atom {
  enum class Kind { kVariable, kQuotient, kRemainder };

  Kind kind;
  int64_t max;
  /// Atoms that are spelled alike have the same one.
  uint64_t hash;
  std::string name;
  Index dividend;
  int64_t divisor = 1;
};

/// One for each axis.
using Position = std::vector<Index>;

/// The position of element `flat`, counting through the axes in `order`, outermost first.
Position position_of(const Index& flat, const Shape& shape, std::span<const int64_t> order);
Position position_of(const Index& flat, const Shape& shape);
Index offset_at(const Position& position, std::span<const int64_t> strides);
/// The position in a tensor of `shape` that is broadcast to the one that `position` is in.
Position broadcast_position(const Position& position, const Shape& shape);

}  // namespace strop::cuda
