// Nodes that give back one of their inputs.

#include <algorithm>
#include <cmath>

#include "ops/infer.h"
#include "ops/movement.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "rewrite/queries.h"
#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

/// Removes a node of one of `types` that, where `is_idle` holds, returns its first input.
Rule idle(std::string_view name, std::string_view description, std::vector<std::string_view> types,
          std::function<bool(const Node&)> is_idle) {
  Var x;
  return Rule(name, Level::kBasic, description)
      .match(op(std::move(types), {x}).any_attributes().more_inputs())
      .replace([=](const Match& m, Patch&) { return is_idle(m.root()) ? m[x] : nullptr; });
}

bool keeps_shape(const Node& node) { return same_shape(node.input(0), node.output()); }

bool all_are(const Ints& values, int64_t wanted) { return std::ranges::count(values, wanted) == std::ssize(values); }

bool takes_everything(const Node& slice) {
  if (!keeps_shape(slice)) return false;
  return std::ranges::all_of(slice.as<Slice>()->ranges(input_facts(slice)),
                             [](const Slice::Range& range) { return range.step == 1; });
}

bool gathers_in_order(const Node& gather) {
  return keeps_shape(gather) && gather.input(1)->fact.rank() == 1 &&
         gather.input(1)->fact.ints() == identity_permutation(gather.input(1)->fact.size().value());
}

bool pads_nothing(const Node& pad) {
  return std::ranges::all_of(pad.as<Pad>()->amounts(input_facts(pad)), [](const Dim& amount) { return amount == 0; });
}

bool pools_single_elements(const Node& pool) {
  const WindowAttributes& window = pool.as<Pool>()->attributes;
  return all_are(window.kernel, 1) && all_are(window.strides, 1) && all_are(window.pads, 0);
}

/// A factor a little over 1 keeps the shape too, and two of the coordinate modes shift or crop at any factor.
bool resizes_by_one(const Node& resize) {
  if (!keeps_shape(resize) || resize.attributes.text("coordinate_transformation_mode", "").starts_with("tf_"))
    return false;
  if (resize.input(3) != nullptr) return resize.attributes.text("keep_aspect_ratio_policy", "stretch") == "stretch";
  return resize.inputs().size() > 1 && uniform_value(resize.inputs().back()) == 1;
}

Rule remove_identity() {
  Var x;
  return Rule("remove-identity", Level::kBasic, "Removes Identity, unless an output needs it for its name")
      .match(op("Identity", {x}))
      .replace([=](const Match& m, Patch&) { return m[x]; });
}

Rule remove_dropout() {
  Var x;
  Optional ratio, training;
  return Rule("remove-dropout", Level::kBasic, "Removes Dropout that is not in training mode")
      .match(op("Dropout", {x, ratio, training}).knowing({"ratio", "seed"}).any_outputs())
      .require("it is not in training mode",
               [=](const Match& m) { return m[training] == nullptr || scalar_of(m[training]) == 0; })
      .rewrite([=](const Match& m, Patch& p) { p.replace(m.root().output(), m[x]); });
}

/// Adding 0 turns -0 into 0, which shows only where the sum is a divisor or a base.
bool shows_sign_of_zero(const Value* value) {
  return is_float(value->fact.dtype) && std::ranges::any_of(value->uses(), [](const Use& use) {
           return use.node->is("Reciprocal") || (use.node->is("Div") && use.index == 1) ||
                  (use.node->is("Pow") && use.index == 0 && !(scalar_of(use.node->input(1)) > 0));
         });
}

Rule remove_neutral(std::vector<std::string_view> types, double neutral) {
  Var x;
  Const operand;
  return Rule("remove-neutral", Level::kBasic, "Removes x + 0, x - 0, x * 1, x / 1, x ^ 1, x and true, and x or false")
      .match(op(std::move(types), {x, operand}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (uniform_value(m[operand]) != neutral) return nullptr;
        if (!never_widens(m[operand], m[x])) return p.refuse("the constant may widen the result");
        if (neutral == 0 && shows_sign_of_zero(m.root().output())) return p.refuse("the sign of a zero would show");
        return m[x];
      });
}

Rule remove_settled_where() {
  Const condition;
  Var a, b;
  return Rule("remove-settled-where", Level::kBasic, "Removes a Where that always chooses the same side")
      .match(op("Where", {condition, a, b}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const std::optional<double> choice = uniform_value(m[condition]);
        if (!choice) return nullptr;
        Value* chosen = *choice != 0 ? m[a] : m[b];
        return same_shape(chosen, m.root().output()) ? chosen : p.refuse("the other operands may widen the result");
      });
}

Rule remove_empty_parts() {
  return Rule("remove-empty-parts", Level::kBasic, "Leaves empty tensors out of a Concat")
      .match(whole("Concat"))
      .replace([](const Match& m, Patch& p) -> Value* {
        const int64_t axis = m.root().as<Concat>()->axis;
        std::vector<Value*> parts;
        std::ranges::copy_if(m.root().inputs(), std::back_inserter(parts), [&](const Value* part) {
          return part == nullptr || !part->fact.shape || part->fact.dim(axis) != 0;
        });
        return parts.empty() || parts.size() == m.root().inputs().size() ? nullptr : p.concat(parts, axis);
      });
}

Rule remove_idle_reduction() {
  Var x;
  return Rule("remove-idle-reduction", Level::kBasic, "Turns a reduction over axes of size 1 into a reshape at most")
      .match(whole({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"}, {x}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Reduce& reduce = *m.root().as<Reduce>();
        const Ints axes = reduce.axes(input_facts(m.root()));
        if (!std::ranges::all_of(axes, [&](int64_t axis) { return m.fact(x).dim(axis) == 1; })) return nullptr;
        return reduce.keep_dims ? m[x] : p.squeeze(m[x], axes);
      });
}

Rule remove_idle_clip() {
  Var x;
  return Rule("remove-idle-clip", Level::kBasic, "Removes a Clip or Relu whose input provably lies within its bounds")
      .match(whole({"Clip", "Relu"}, {x}))
      .require("x is a float", [=](const Match& m) { return is_float(m.fact(x).dtype); })
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Interval bounds = clip_bounds(m.root());
        const Interval range = range_of(p, m[x]);
        // A bound that is left out is the type's largest number, to which a Clip brings infinity.
        if (m.root().is("Clip") && !(std::isfinite(range.low) && std::isfinite(range.high))) return nullptr;
        return bounds.low <= range.low && range.high <= bounds.high ? m[x] : nullptr;
      });
}

Rule remove_zero_state() {
  return Rule("remove-zero-state", Level::kBasic, "Leaves out a recurrent layer's initial state where it is zero")
      .match(whole({"LSTM", "GRU", "RNN"}))
      .rewrite([](const Match& m, Patch& p) {
        constexpr size_t kHiddenState = 5;
        constexpr size_t kCellState = 6;
        const Node& node = m.root();
        std::vector<Value*> inputs(node.inputs().begin(), node.inputs().end());
        for (size_t i = kHiddenState; i <= kCellState && i < inputs.size(); ++i) {
          const auto [low, high] = range_of(p, inputs[i]);
          if (low == 0 && high == 0) inputs[i] = nullptr;
        }
        if (std::ranges::equal(inputs, node.inputs())) return;
        const Node& copy = p.copy(node, inputs);
        for (size_t i = 0; i < node.outputs().size(); ++i) p.replace(node.output(i), copy.output(i));
      });
}

}  // namespace

void add_no_ops(Rules& rules) {
  rules.insert(
      rules.end(),
      {remove_identity(), remove_dropout(), remove_neutral({"Add", "Sub", "Or", "Xor"}, 0),
       remove_neutral({"Mul", "Div", "Pow", "And"}, 1), remove_settled_where(), remove_empty_parts(),
       remove_idle_reduction(), remove_idle_clip(), remove_zero_state(),
       idle("remove-idle-resize", "Removes a Resize by a factor of 1", {"Resize", "Upsample"}, resizes_by_one),
       idle("remove-idle-cast", "Removes a Cast to the type that the value has", {"Cast", "CastLike"},
            [](const Node& node) {
              return node.output()->fact.dtype != DType::kUndefined &&
                     node.output()->fact.dtype == node.input(0)->fact.dtype;
            }),
       idle("remove-idle-reshape", "Removes a Reshape, Flatten, Squeeze, Expand or Tile that keeps the shape",
            {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"}, keeps_shape),
       idle("remove-idle-transpose", "Removes a Transpose that keeps the order of the axes", {"Transpose"},
            [](const Node& node) { return std::ranges::is_sorted(permutation_of(node)); }),
       idle("remove-idle-slice", "Removes a Slice that takes everything in order", {"Slice"}, takes_everything),
       idle("remove-idle-gather", "Removes a Gather that takes everything in order", {"Gather"}, gathers_in_order),
       idle("remove-idle-pad", "Removes a Pad by nothing", {"Pad"}, pads_nothing),
       idle("remove-idle-pool", "Removes a pool whose window is one element", {"MaxPool", "AveragePool"},
            pools_single_elements),
       idle("remove-single-operand", "Removes a Concat, Split, Sum, Mean, Min or Max of one part",
            {"Concat", "Sum", "Mean", "Min", "Max"}, [](const Node& node) { return node.inputs().size() == 1; }),
       idle("remove-single-operand", "", {"Split"}, [](const Node& node) { return node.outputs().size() == 1; })});
}

}  // namespace strop
