#pragma once

#include "backends/cpu/planner.h"

namespace strop::cpu {

/// An element-wise formula over views, which broadcast as in NumPy. All of it runs in one pass, on f32 lanes.
struct Expression {
  Function function;
  /// Empty for a leaf.
  std::vector<Expr> operands;
  View view;
  /// Leaves and functions, with shared parts counted each time.
  int length = 1;
  /// The node that this is the result of, if any.
  std::optional<KernelInfo> info;
};

/// A longer expression is stored before it is used, which bounds a chain's registers.
inline constexpr int kLongestOperand = 14;

/// Whether a chain can read and write this type. Of int32, it holds 24 bits exactly.
bool fits_lanes(DType dtype);

Expr leaf(View view);
Expr apply(Function function, std::vector<Expr> operands);
inline Expr apply(Op op, Expr a, Expr b) { return apply({op}, {std::move(a), std::move(b)}); }
/// Defines the node's output as `result`.
void define_chain(Planner& planner, const Expr& result);

/// The memory order that suits a result of `shape`: that of an operand which covers it.
Ints preferred_order(const Expression& expression, const Shape& shape);
void emit_chain(Planner& planner, const Expr& expression, const View& to);
/// Computes a step on the way to the node's output, dense in `order`.
View materialise(Planner& planner, const Expr& expression, DType dtype, const Shape& shape, const Ints& order);

}  // namespace strop::cpu
