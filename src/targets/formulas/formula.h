#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ops/builder.h"

namespace strop {

/// One way to compute what a node does with other operators. It may use any, at `kNewestOpset`: those that a target
/// lacks are rewritten in their turn.
struct Formula {
  /// Returns the outputs. It fails, or throws `Unknown`, where it does not apply.
  using Build = std::function<std::vector<Value*>(Builder&, const Node&)>;

  /// The rule that it belongs to, which several may share. The first of them has the description.
  std::string_view name;
  std::string_view description;
  /// Without their domains. Empty stands for any.
  std::vector<std::string_view> op_types;
  Build build;
  /// It is the same operator between reshapes. Those merge with their neighbours, and so do not count against it.
  bool is_wrapped_in_reshapes = false;
};

using Formulas = std::vector<Formula>;

/// Where two serve a target equally well, the earlier is taken.
const Formulas& all_formulas();

void add_elementwise_formulas(Formulas& formulas);
void add_layer_formulas(Formulas& formulas);
void add_layout_formulas(Formulas& formulas);
void add_grid_sample_formulas(Formulas& formulas);

/// A value and the builder that it belongs to, so that arithmetic reads as it is written.
struct Expr {
  Expr with(Value* other) const { return {b, other}; }
  /// A scalar of this value's type.
  Expr number(double n) const { return with(b->scalar_like(value, n)); }
  Expr op(std::string_view type, Attributes attributes = {}) const;
  Expr op(std::string_view type, Expr other) const { return with(b->add(type, {value, other.value})); }
  Expr as(DType dtype) const { return with(b->cast(value, dtype)); }
  Expr clip(double low, double high) const { return with(b->clip(value, low, high)); }
  Expr reshape(const Ints& shape) const { return with(b->reshape(value, shape)); }
  Expr reduce(std::string_view type, const Ints& axes, bool keep_dims = true) const;
  /// Of a bool.
  Expr choose(Expr yes, Expr no) const { return with(b->add("Where", {value, yes.value, no.value})); }
  const Fact& fact() const { return value->fact; }

  Builder* b;
  Value* value;
};

inline Expr operator+(Expr a, Expr b) { return a.op("Add", b); }
inline Expr operator-(Expr a, Expr b) { return a.op("Sub", b); }
inline Expr operator*(Expr a, Expr b) { return a.op("Mul", b); }
inline Expr operator/(Expr a, Expr b) { return a.op("Div", b); }
inline Expr operator+(Expr a, double b) { return a + a.number(b); }
inline Expr operator-(Expr a, double b) { return a - a.number(b); }
inline Expr operator*(Expr a, double b) { return a * a.number(b); }
inline Expr operator/(Expr a, double b) { return a / a.number(b); }
inline Expr operator-(double a, Expr b) { return b.number(a) - b; }
inline Expr operator-(Expr a) { return a.op("Neg"); }

/// For a node with one output. `compute` gets its first input.
Formula::Build of_first_input(Expr (*compute)(Expr x, const Node& node));
/// Fails unless the value is a float, which is returned in single precision at least.
Expr widened(Expr x);

}  // namespace strop
