#include "ops/normalization.h"

#include <algorithm>

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/sweep.h"

namespace strop::cuda {
namespace {

DType type_for_statistics(const Planner& p) {
  const auto is_double = [&](const Value* value) { return value != nullptr && p.fact(value).dtype == DType::kF64; };
  return std::ranges::any_of(p.node().inputs(), is_double) ? DType::kF64 : DType::kF32;
}

Scalar inverse_deviation(Code& code, const Scalar& variance, float epsilon) {
  return code.let(variance.dtype, fmt::format("rsqrt({} + {})", variance.text, literal(epsilon, variance.dtype).text));
}

/// `operands` are a scale, and perhaps a bias.
Scalar standardised(Code& code, const Scalar& x, const Scalar& mean, const Scalar& inverse,
                    std::span<const Expr> operands, const Position& at) {
  const std::string scale = operands[0]->at(code, at).text;
  const std::string bias = operands.size() > 1 ? " + " + operands[1]->at(code, at).text : "";
  return code.let(inverse.dtype, fmt::format("({} - {}) * {} * {}{}", x.text, mean.text, inverse.text, scale, bias));
}

/// The mean of each line, and then in a second pass its variance, which so does not suffer from a large mean.
class Moments {
 public:
  /// Unless `centred`, the mean is taken to be zero.
  Moments(const Planner& p, Sweep& sweep, bool centred)
      : type_(type_for_statistics(p)), length_(sweep.length()), centred_(centred) {
    if (centred) sweep.folds.push_back(sum_of(type_));
    sweep.folds.push_back(sum_of(type_, [*this](Code& code, const Element& element) {
      return code.let(type_, fmt::format("({0} - {1}) * ({0} - {1})", element.x.text, mean(code, element).text));
    }));
  }

  Scalar mean(Code& code, const Element& of) const {
    return centred_ ? average(code, of.totals[0]) : literal(0, type_);
  }
  Scalar variance(Code& code, const Element& of) const { return average(code, of.totals.back()); }

 private:
  Scalar average(Code& code, const Scalar& sum) const {
    return code.let(type_, fmt::format("{} / {}({})", sum.text, type_name(type_), number(length_)));
  }

  DType type_;
  int64_t length_;
  bool centred_;
};

Formula normalised(Planner& p, const Sweep& sweep, const Moments& moments, float epsilon) {
  const auto result = [=, operands = sweep.operands](Code& code, const Element& element) {
    const Scalar inverse = inverse_deviation(code, moments.variance(code, element), epsilon);
    return standardised(code, element.x, moments.mean(code, element), inverse, operands, element.at);
  };
  Formula formula = for_each_element(p, sweep, p.fact(p.output()).dtype, result);
  formula.narrow = true;  // Whatever the input's range, this is of order one.
  return formula;
}

/// Few models ask for one, so each has a kernel of its own.
void define_statistic(Planner& p, size_t output, const Sweep& sweep, const Term& statistic) {
  const Value* value = p.output(output);
  if (!p.is_wanted(value)) return;
  Formula result = for_each_line(p, sweep, p.shape(value), p.fact(value).dtype, statistic);
  result.narrow = false;
  p.define(value, std::move(result));
}

/// An input whose axes are those of `shape` from 1 on, as `leading`, broadcast over the rest.
Expr by_channel(Planner& p, size_t input, Shape leading, const Shape& shape) {
  leading.resize(shape.size() - 1, 1);
  return share(broadcast_to(share(reshaped(p.reusable(p.input(input)), leading).value()), shape));
}

void lower_layer_norm(Planner& p, const LayerNorm& op) {
  const Expr x = p.formula(p.input(0));
  Sweep sweep{x, axes_between(resolve_axis(op.axis, x->shape.size()), x->shape.size())};
  for (const Value* operand : p.node().inputs().subspan(1)) {
    if (operand != nullptr) sweep.operands.push_back(share(broadcast_to(p.reusable(operand), x->shape)));
  }
  const Moments moments(p, sweep, op.centred);
  if (p.is_wanted(p.output())) p.define(p.output(), normalised(p, sweep, moments, op.epsilon));
  if (op.centred) define_statistic(p, 1, sweep, [=](Code& code, const Element& of) { return moments.mean(code, of); });
  define_statistic(p, op.centred ? 2 : 1, sweep, [=, &op](Code& code, const Element& of) {
    return inverse_deviation(code, moments.variance(code, of), op.epsilon);
  });
}

void lower_group_norm(Planner& p, const GroupNorm& op) {
  const Shape shape = p.shape(p.output());
  const int64_t groups = op.groups == 0 ? shape[1] : op.groups;
  Shape grouped = shape;
  grouped[1] /= groups;
  grouped.insert(grouped.begin() + 1, groups);
  Sweep sweep{share(reshaped(p.formula(p.input(0)), grouped).value()), axes_between(2, grouped.size())};
  const Shape affine = {groups, op.affine_by_group ? 1 : grouped[2]};
  sweep.operands = {by_channel(p, 1, affine, grouped), by_channel(p, 2, affine, grouped)};
  const Moments moments(p, sweep, true);
  p.define(p.output(), reshaped(share(normalised(p, sweep, moments, op.epsilon)), shape).value());
}

/// `parameters` are the scale, bias, mean and variance.
void lower_training(Planner& p, const BatchNorm& op, const std::vector<Expr>& parameters) {
  const Expr x = p.formula(p.input(0));
  const size_t rank = x->shape.size();
  Sweep sweep{x, axes_between(std::min(rank, 1 + p.fact(p.input(1)).rank()), rank), {}, {parameters[0], parameters[1]}};
  sweep.axes.insert(sweep.axes.begin(), 0);
  const Moments moments(p, sweep, true);
  if (p.is_wanted(p.output())) p.define(p.output(), normalised(p, sweep, moments, op.epsilon));
  // The running mean and variance, and then the batch's own.
  for (size_t i = 0; i < 4; ++i) {
    define_statistic(p, 1 + i, sweep, [=, &op](Code& code, const Element& of) {
      const Scalar own = i % 2 == 0 ? moments.mean(code, of) : moments.variance(code, of);
      if (i >= 2) return own;
      return code.let(own.dtype, fmt::format("{0} + {1} * ({2} - {0})", own.text, literal(op.momentum, own.dtype).text,
                                             parameters[2 + i]->at(code, of.at).text));
    });
  }
}

void lower_batch_norm(Planner& p, const BatchNorm& op) {
  const Shape shape = p.shape(p.input(0));
  std::vector<Expr> parts;
  for (size_t i = 1; i < 5; ++i) parts.push_back(by_channel(p, i, p.shape(p.input(i)), shape));
  if (op.training) return lower_training(p, op, parts);

  const Expr x = parts.emplace_back(p.chained(p.input(0)));
  Formula result = derived_from(parts, shape, x->dtype);
  result.at = [=, &op, type = type_for_statistics(p)](Code& code, const Position& at) {
    const Scalar value = x->at(code, at);
    const Scalar inverse = inverse_deviation(code, code.convert(parts[3]->at(code, at), type), op.epsilon);
    const Scalar mean = code.convert(parts[2]->at(code, at), type);
    return code.convert(standardised(code, value, mean, inverse, parts, at), value.dtype);
  };
  result.order = x->order;
  result.anchor = x->anchor;
  if (result.anchor) result.anchor->tail.reset();
  p.define(p.output(), std::move(result));
}

}  // namespace

Offer find_normalization(const Node& node) {
  return first_of(
      {offer_for(node, lower_layer_norm), offer_for(node, lower_group_norm), offer_for(node, lower_batch_norm)});
}

}  // namespace strop::cuda
