#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

namespace strop {

/// A formula to look for in a graph, such as `x * op("Sigmoid", {x})`.
///
/// Copies of a pattern are one pattern: they stand for the same value wherever they appear, and a `Match` tells which.
class Pattern {
 public:
  enum class Kind { kValue, kConstant, kScalar, kNumber, kOperator, kSum, kProduct, kEither };
  struct Spec;

  explicit Pattern(Spec spec);
  /// A constant of one element that is `number`, to the precision of its type.
  Pattern(double number);  // NOLINT(google-explicit-constructor): formulas hold numbers.

  const Spec& spec() const { return *spec_; }
  /// Whether this is the only copy, so that no one can ask what it matched.
  bool is_anonymous() const { return spec_.use_count() == 1; }

  // An operator matches only a node that has nothing beyond what its pattern accounts for. These account for more.

  /// The rule takes care of these attributes.
  Pattern knowing(std::initializer_list<std::string_view> attributes) const;
  /// The rule keeps the node's attributes, or reads them all through the operator's definition.
  Pattern any_attributes() const;
  /// Likewise for the inputs after those listed.
  Pattern more_inputs() const;
  /// Outputs other than the first may have readers.
  Pattern any_outputs() const;
  /// The node may have readers outside the match, and then stays.
  Pattern shared() const;

 private:
  std::shared_ptr<const Spec> spec_;
};

struct Pattern::Spec {
  struct Operand {
    Pattern pattern;
    /// Subtracted from a sum, or dividing a product.
    bool inverted = false;
  };

  Kind kind = Kind::kValue;
  double number = 0;
  /// Operators of the default domain. Empty stands for any node at all.
  std::vector<std::string_view> op_types;
  std::vector<Operand> operands;
  std::vector<std::string_view> attributes;
  bool any_attributes = false;
  bool more_inputs = false;
  bool any_outputs = false;
  bool shared = false;
  bool optional = false;
};

/// Any value.
struct Var : Pattern {
  Var() : Pattern(Spec{}) {}
};

/// Any constant.
struct Const : Pattern {
  Const() : Pattern(Spec{.kind = Kind::kConstant}) {}
};

/// A numeric constant of one element. As a factor it also matches a divisor, and `Match::number` gives the reciprocal.
struct Scalar : Pattern {
  Scalar() : Pattern(Spec{.kind = Kind::kScalar}) {}
};

/// An optional input, which need not be there.
struct Optional : Pattern {
  explicit Optional(Kind kind = Kind::kValue) : Pattern(Spec{.kind = kind, .optional = true}) {}
};

/// A node of one of these types that Strop has a definition for. Two operands that commute match in either order.
Pattern op(std::vector<std::string_view> op_types, std::initializer_list<Pattern> inputs);
inline Pattern op(const char* op_type, std::initializer_list<Pattern> inputs) {
  return op(std::vector<std::string_view>{op_type}, inputs);
}
/// Likewise, for a rule that takes care of all that the node has: attributes, further inputs and outputs.
Pattern whole(std::vector<std::string_view> op_types, std::initializer_list<Pattern> inputs = {});
inline Pattern whole(const char* op_type, std::initializer_list<Pattern> inputs = {}) {
  return whole(std::vector<std::string_view>{op_type}, inputs);
}
/// Any node, defined or not.
Pattern any_node();
/// The first of several spellings that matches.
Pattern either(std::initializer_list<Pattern> alternatives);

// Sums and products match in any order and grouping. A product of floats also sees through Div, Reciprocal and Pow by
// 2 or 3, so `a * a / b` matches `Pow(a, 2) * Reciprocal(b)`. A part that has a name of its own stays whole.
Pattern operator+(Pattern a, Pattern b);
Pattern operator-(Pattern a, Pattern b);
Pattern operator*(Pattern a, Pattern b);
Pattern operator/(Pattern a, Pattern b);

/// The types of node at which `pattern` can match. Empty stands for all.
std::vector<std::string_view> root_types(const Pattern& pattern);

}  // namespace strop
