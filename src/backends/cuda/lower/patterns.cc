#include "ops/patterns.h"

#include <algorithm>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"

namespace strop::cuda {
namespace {

void lower_constant_of_shape(Planner& p, const ConstantOfShape& op) {
  p.define(p.output(), filled(p.shape(p.output()), literal(op.value)));
}

void lower_range(Planner& p, const NumberRange& /*op*/) {
  const std::array parts = {p.reusable(p.input(0)), p.reusable(p.input(2))};
  Formula result = derived_from(parts, p.shape(p.output()), parts[0]->dtype);
  result.at = [parts](Code& code, const Position& at) {
    const DType wide = is_float(parts[0]->dtype) ? DType::kF64 : DType::kI64;
    const Scalar start = code.convert(only_element(code, parts[0]), wide);
    const Scalar step = code.convert(only_element(code, parts[1]), wide);
    const Scalar distance = apply(code, BinaryFn::kMul, code.let(wide, code.text(at[0])), step);
    return code.convert(apply(code, BinaryFn::kAdd, start, distance), parts[0]->dtype);
  };
  p.define(p.output(), std::move(result));
}

void lower_eye_like(Planner& p, const EyeLike& op) {
  const DType dtype = p.fact(p.output()).dtype;
  Formula result = derived_from({}, p.shape(p.output()), dtype);
  const int64_t diagonal = std::clamp(op.diagonal, -result.shape[0], result.shape[1]);
  result.at = [=](Code& code, const Position& at) {
    return code.let(dtype, fmt::format("{} == {}", code.text(at[1] - at[0]), number(diagonal)));
  };
  p.define(p.output(), std::move(result));
}

void lower_one_hot(Planner& p, const OneHot& op) {
  const Expr indices = p.reusable(p.input(0));
  const Expr values = p.reusable(p.input(2));
  Formula result = derived_from(std::array{indices, values}, p.shape(p.output()), values->dtype);
  const size_t axis = resolve_axis(op.axis, result.shape.size());
  result.at = [=, depth = result.shape[axis]](Code& code, Position at) {
    const Index own = at[axis];
    at.erase(at.begin() + static_cast<ptrdiff_t>(axis));
    const Scalar hot = code.convert(indices->at(code, at), DType::kI64);
    const Scalar off = values->at(code, {0});
    const Scalar on = values->at(code, {1});
    const std::string forwards = code.text(own);
    return code.let(on.dtype, fmt::format("{0} == {1} || {0} == {2} ? {3} : {4}", hot.text, forwards,
                                          code.text(own - depth), on.text, off.text));
  };
  p.define(p.output(), std::move(result));
}

void lower_affine_grid(Planner& p, const AffineGrid& op) {
  const Expr theta = p.reusable(p.input(0));
  Formula result = derived_from({&theta, 1}, p.shape(p.output()), theta->dtype);
  result.at = [theta, &op, shape = result.shape](Code& code, const Position& at) {
    const int64_t rank = shape.back();
    Scalar sum = code.convert(theta->at(code, {at[0], at.back(), rank}), DType::kF64);
    // The factors start with the last axis.
    for (int64_t i = 0; i < rank; ++i) {
      const Index twice = at[rank - i] * 2 + (op.align_corners ? 0 : 1);
      const int64_t span = std::max<int64_t>(shape[rank - i] - (op.align_corners ? 1 : 0), 1);
      const Scalar factor = theta->at(code, {at[0], at.back(), i});
      sum = code.let(DType::kF64, fmt::format("{} + {} * (double({}) / {} - 1)", sum.text, factor.text,
                                              code.text(twice), number(span)));
    }
    return code.convert(sum, theta->dtype);
  };
  p.define(p.output(), std::move(result));
}

void lower_trilu(Planner& p, const Trilu& op) {
  const Expr diagonal = p.input(1) != nullptr ? p.reusable(p.input(1)) : share(filled({}, literal(0, DType::kI64)));
  const Expr x = p.formula(p.input(0));
  Formula result = derived_from(std::array{x, diagonal}, x->shape, x->dtype);
  result.order = x->order;
  result.at = [=, &op](Code& code, const Position& at) {
    const std::string offset = code.text(at.back() - at[at.size() - 2]);
    const Scalar value = x->at(code, at);
    const Scalar edge = only_element(code, diagonal);
    return code.let(x->dtype,
                    fmt::format("{} {} i64({}) ? {} : 0", offset, op.upper ? ">=" : "<=", edge.text, value.text));
  };
  p.define(p.output(), std::move(result));
}

void lower_dropout(Planner& p, const Dropout& /*op*/) {
  if (p.is_wanted(p.output())) p.define(p.output(), *p.chained(p.input(0)));
  if (const Value* mask = p.output(1)) p.define(mask, filled(p.shape(mask), literal(1, p.fact(mask).dtype)));
}

}  // namespace

Offer find_pattern(const Node& node) {
  if (node.as<Dropout>() && node.op->random) return refuse("it may be in training mode");
  return first_of({offer_for(node, lower_constant_of_shape), offer_for(node, lower_range),
                   offer_for(node, lower_eye_like), offer_for(node, lower_one_hot), offer_for(node, lower_trilu),
                   offer_for(node, lower_affine_grid), offer_for(node, lower_dropout)});
}

}  // namespace strop::cuda
