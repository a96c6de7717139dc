#include "ops/movement.h"

#include <algorithm>

#include "backends/cuda/lower/lowerings.h"
#include "ops/infer.h"

namespace strop::cuda {
namespace {

void lower_reshaping(Planner& p, const Reshaping& /*op*/) {
  const Shape shape = p.shape(p.output());
  const Expr x = p.chained(p.input(0));
  if (std::optional<Formula> result = reshaped(x, shape)) return p.define(p.output(), *result);
  // The producer stores its results in an order that can be reshaped.
  p.stored(p.input(0), p.storage_type(*x), x->anchor->layout.order_for_reshape(shape));
  p.define(p.output(), *reshaped(p.formula(p.input(0)), shape));
}

void lower_transpose(Planner& p, const Transpose& op) {
  const Expr x = p.chained(p.input(0));
  p.define(p.output(), permuted(x, op.permutation(x->shape.size())));
}

void lower_slice(Planner& p, const Slice& op) {
  const std::vector<Slice::Range> ranges = op.ranges(p.facts());
  Expr x = p.formula(p.input(0));
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const auto& [start, count, step] = ranges[axis];
    if (count.value() != x->shape[axis] || step != 1) x = share(sliced(x, axis, start.value(), count.value(), step));
  }
  p.define(p.output(), *x);
}

void lower_split(Planner& p, const Split& op) {
  const Expr x = p.formula(p.input(0));
  const size_t axis = resolve_axis(op.axis, x->shape.size());
  int64_t start = 0;
  const std::vector<Fact> parts = infer_outputs(p.node(), p.facts());
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t size = parts[i].dims()[axis].value();
    p.define(p.output(i), sliced(x, axis, start, size));
    start += size;
  }
}

void lower_expand(Planner& p, const Expand& /*op*/) {
  p.define(p.output(), broadcast_to(p.reusable(p.input(0)), p.shape(p.output())));
}

void lower_tile(Planner& p, const Tile& /*op*/) {
  const Expr x = p.reusable(p.input(0));
  Formula result = derived_from({&x, 1}, p.shape(p.output()), x->dtype);
  result.at = [x](Code& code, Position at) {
    for (size_t axis = 0; axis < at.size(); ++axis) at[axis] = at[axis] % x->shape[axis];
    return x->at(code, at);
  };
  p.define(p.output(), std::move(result));
}

/// Parts that no producer is waiting to write are chosen among by position, which takes no kernel.
Formula choice_among(const std::vector<Expr>& parts, Formula joined, size_t axis) {
  joined.at = [parts, axis, dtype = joined.dtype](Code& code, Position at) {
    Scalar value = literal(0, dtype);
    for (const Expr& part : parts) {
      value = code.when(
          code.within(at[axis], part->shape[axis]), [&] { return part->at(code, at); }, value);
      at[axis] = at[axis] - part->shape[axis];
    }
    return value;
  };
  return joined;
}

void lower_concat(Planner& p, const Concat& op) {
  constexpr size_t kMostChoices = 8;
  const Shape shape = p.shape(p.output());
  const size_t axis = resolve_axis(op.axis, shape.size());
  std::vector<const Value*> values;
  std::ranges::copy_if(p.node().inputs(), std::back_inserter(values),
                       [&](const Value* v) { return p.fact(v).size() != 0; });
  std::vector<Expr> parts;
  for (const Value* value : values) parts.push_back(p.held(value));
  Formula joined = derived_from(parts, shape, p.fact(p.output()).dtype);
  const Formula& largest = **std::ranges::max_element(parts, {}, [&](const Expr& x) { return x->shape[axis]; });
  // Parts one element thick do not say where the axis belongs.
  if (largest.shape[axis] > 1 && !p.leaves_region(p.output())) joined.order = largest.order;

  if (parts.size() <= kMostChoices &&
      std::ranges::none_of(parts, [](const Expr& x) { return x->anchor.has_value(); })) {
    std::ranges::transform(values, parts.begin(), [&](const Value* value) { return p.formula(value); });
    const Ints order = joined.order;
    joined = derived_from(parts, shape, joined.dtype);
    joined.order = order;
    return p.define(p.output(), choice_among(parts, std::move(joined), axis));
  }
  const bool is_narrow = std::ranges::all_of(parts, [](const Expr& x) { return x->narrow || x->view; });
  const DType dtype = is_narrow && !p.leaves_region(p.output()) ? p.storage_type(joined) : joined.dtype;
  const View whole = p.allocate(dtype, shape, joined.order);
  int64_t start = 0;
  for (const Value* value : values) {
    p.place(value, whole.sliced(axis, start, p.shape(value)[axis]));
    start += p.shape(value)[axis];
  }
  p.define(p.output(), whole, joined.narrow);
}

}  // namespace

Offer find_movement(const Node& node) {
  return first_of({offer_for(node, lower_reshaping), offer_for(node, lower_transpose), offer_for(node, lower_slice),
                   offer_for(node, lower_split), offer_for(node, lower_expand), offer_for(node, lower_tile),
                   offer_for(node, lower_concat)});
}

}  // namespace strop::cuda
