// Neighbouring element-wise operators that amount to fewer.

#include <algorithm>
#include <cmath>

#include "rewrite/queries.h"
#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

/// The bits of an integer's magnitude, or of a float's significand. 0 for the narrow types, which are left alone.
int precision_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return 1;
    case DType::kBF16:
      return 8;
    case DType::kF16:
      return 11;
    case DType::kF32:
      return 24;
    case DType::kF64:
      return 53;
    default:
      return is_integer(dtype) && bits_of(dtype) >= 8 ? bits_of(dtype) - (is_signed(dtype) ? 1 : 0) : 0;
  }
}

bool holds_exactly(DType wide, DType narrow) {
  if (precision_of(narrow) == 0 || precision_of(wide) < precision_of(narrow)) return false;
  if (is_float(narrow)) return is_float(wide) && bits_of(wide) > bits_of(narrow);
  return narrow == DType::kBool || is_float(wide) || is_signed(wide) || !is_signed(narrow);
}

Rule merge_casts() {
  Var x;
  const Pattern inner = op("Cast", {x}).knowing({"to", "saturate"}).shared();
  return Rule("merge-casts", Level::kBasic, "Skips a Cast that loses nothing, on the way to another")
      .match(op("Cast", {inner}).knowing({"to", "saturate"}))
      .require("the first Cast loses nothing",
               [=](const Match& m) { return holds_exactly(m.fact(inner).dtype, m.fact(x).dtype); })
      .replace([=](const Match& m, Patch& p) -> Value* {
        const DType from = m.fact(x).dtype;
        const DType to = m.root().output()->fact.dtype;
        // Out of range, an integer wraps and a float does not.
        const bool changes_kind = is_integer(from) && is_float(m.fact(inner).dtype) && is_integer(to) && to != from;
        return precision_of(to) == 0 || changes_kind ? nullptr : p.cast(m[x], to);
      });
}

Rule settle_cast_like() {
  Var x, like;
  return Rule("settle-cast-like", Level::kBasic, "Turns CastLike into Cast where the type is known")
      .match(op("CastLike", {x, like}).any_attributes())
      .require("the type is known", [=](const Match& m) { return m.fact(like).dtype != DType::kUndefined; })
      .replace([=](const Match& m, Patch& p) {
        Attributes attributes = m.root().attributes;
        attributes.set("to", static_cast<int64_t>(m.fact(like).dtype));
        return p.add("Cast", {m[x]}, std::move(attributes));
      });
}

Rule cancel_negations() {
  Var x;
  return Rule("cancel-negations", Level::kBasic, "Removes two Nots or two Negs in a row")
      .match(either({op("Not", {op("Not", {x}).shared()}), op("Neg", {op("Neg", {x}).shared()})}))
      .replace([=](const Match& m, Patch&) { return m[x]; });
}

Rule swap_where_sides() {
  Var condition, a, b;
  return Rule("swap-sides", Level::kExtended, "Swaps the sides of a Where or an If whose condition is a Not")
      .match(op("Where", {op("Not", {condition}).shared(), a, b}))
      .replace([=](const Match& m, Patch& p) {
        return p.add("Where", {m[condition], m[b], m[a]});
      });
}

Rule subtract_negation() {
  Var a, b;
  return Rule("subtract-negation", Level::kExtended, "Turns a + Neg(b) into a - b")
      .match(op("Add", {a, op("Neg", {b})}))
      .replace([=](const Match& m, Patch& p) {
        return p.add("Sub", {m[a], m[b]});
      });
}

Rule merge_clips() {
  Var x;
  const Pattern inner = whole({"Clip", "Relu"}, {x});
  return Rule("merge-clips", Level::kExtended, "Merges a Clip or Relu into the next one")
      .match(whole({"Clip", "Relu"}, {inner}))
      .require("x is a float32", [=](const Match& m) { return m.fact(x).dtype == DType::kF32; })
      .replace([=](const Match& m, Patch& p) {
        const Interval first = clip_bounds(m.node(inner));
        const auto [low, high] = clip_bounds(m.root());
        constexpr double kLargest = std::numeric_limits<float>::max();
        const auto bound = [&, low = low, high = high](double value) {
          return std::clamp(std::clamp(value, low, high), -kLargest, kLargest);
        };
        return p.clip(m[x], bound(first.low), bound(first.high));
      });
}

Rule remove_clip_before_quantize() {
  Var x;
  Scalar scale;
  Optional zero_point(Pattern::Kind::kScalar);
  const Pattern clipped = whole({"Clip", "Relu"}, {x});
  return Rule("remove-clip-before-quantize", Level::kExtended, "Removes a Clip or Relu that saturation makes idle")
      .match(op("QuantizeLinear", {clipped, scale, zero_point}).knowing({"axis"}))
      .require("saturation cuts at the bounds or inside them",
               [=](const Match& m) {
                 const DType dtype = m.root().output()->fact.dtype;
                 if (!is_integer(dtype) || !(m.number(scale) > 0)) return false;
                 const double levels = std::ldexp(1, bits_of(dtype));
                 const double lowest = (is_signed(dtype) ? -levels / 2 : 0) - m.number(zero_point);
                 const Interval bounds = clip_bounds(m.node(clipped));
                 constexpr double kWellBeforeATie = 0.25;
                 return bounds.low / m.number(scale) < lowest + kWellBeforeATie &&
                        bounds.high / m.number(scale) > lowest + levels - 1 - kWellBeforeATie;
               })
      .replace([=](const Match& m, Patch& p) { return p.copy(m.root(), 0, m[x]).output(); });
}

/// What an Expand or a ConstantOfShape repeats to make `value`, or null.
Value* repeated_in(Patch& p, const Value* value) {
  Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || !node->op || !is_one_of(*node, {"Expand", "ConstantOfShape"})) return nullptr;
  p.rely_on(*node);
  if (node->is("Expand")) return node->input(0);
  const bool has_value = node->attributes.has("value");
  return p.constant(has_value ? node->attributes.get<Tensor>("value").reshaped({}) : Tensor::scalar(DType::kF32, 0));
}

// Operators that broadcast all their operands in every opset.
const std::vector<std::string_view> kBroadcasting = {"Add", "Sub", "Mul",   "Div",  "Pow",     "And",
                                                     "Or",  "Xor", "Equal", "Less", "Greater", "Where"};

Rule remove_expand_before_broadcast() {
  return Rule("remove-expand-before-broadcast", Level::kBasic,
              "Removes an Expand that its reader's broadcasting repeats")
      .match(whole(kBroadcasting))
      .replace([](const Match& m, Patch& p) -> Value* {
        for (size_t i = 0; i < m.root().inputs().size(); ++i) {
          Value* small = repeated_in(p, m.root().input(i));
          if (small == nullptr) continue;
          Value* result = p.copy(m.root(), i, small).output();
          if (same_shape(result, m.root().output())) return result;
        }
        return nullptr;
      });
}

/// Then the operator folds, and what is left may be seen to be neutral.
Rule compute_before_expand() {
  return Rule("compute-before-expand", Level::kBasic, "Computes with a constant before it is expanded, and not after")
      .replace([](const Match& m, Patch& p) -> Value* {
        const Node& node = m.root();
        const auto is_open = [](const Value* input) { return input != nullptr && !scalar_of(input); };
        if (std::ranges::count_if(node.inputs(), is_open) != 1 || !is_elementwise(node)) return nullptr;
        const size_t index = std::ranges::find_if(node.inputs(), is_open) - node.inputs().begin();
        Value* small = repeated_in(p, node.input(index));
        if (small == nullptr || !small->is_constant() || node.is("PRelu")) return nullptr;
        Value* target = node.input(index)->producer()->inputs().back();
        return p.add("Expand", {p.copy(node, index, small).output(), target});
      });
}

}  // namespace

void add_elementwise(Rules& rules) {
  rules.insert(rules.end(), {merge_casts(), settle_cast_like(), cancel_negations(), swap_where_sides(),
                             subtract_negation(), merge_clips(), remove_clip_before_quantize(),
                             remove_expand_before_broadcast(), compute_before_expand()});
}

}  // namespace strop
