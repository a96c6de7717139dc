#include "ops/reduction.h"

#include <cmath>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/sweep.h"
#include "ops/arg_extreme.h"

namespace strop::cuda {
namespace {

using enum Reduce::Kind;

Scalar last_total(Code& /*code*/, const Element& line) { return line.totals.back(); }

/// Of an element, where the first total is the line's peak.
Scalar below_peak(Code& code, const Element& element) {
  const Scalar& peak = element.totals[0];
  return apply(code, BinaryFn::kSub, code.convert(element.x, peak.dtype), peak);
}

Scalar weight(Code& code, const Element& element) { return apply(code, UnaryFn::kExp, below_peak(code, element)); }

DType accumulator_type(Reduce::Kind kind, DType dtype) {
  if (is_float(dtype) || kind == kMax || kind == kMin) return working_type(dtype);
  if (kind == kL2 || kind == kLogSum || kind == kLogSumExp) return DType::kF64;
  return dtype == DType::kU64 ? dtype : DType::kI64;
}

std::vector<Fold> folds_for(Reduce::Kind kind, DType type) {
  const auto magnitude = [type](Code& code, const Element& element) {
    return apply(code, UnaryFn::kAbs, code.convert(element.x, type));
  };
  const auto square = [type](Code& code, const Element& element) {
    const Scalar x = code.convert(element.x, type);
    return apply(code, BinaryFn::kMul, x, x);
  };
  // clang-format off
  switch (kind) {
    case kMax: return {largest_of(type)};
    case kMin: return {{"Smallest", highest(type)}};
    case kProd: return {{"Product", literal(1, type)}};
    case kL1: return {sum_of(type, magnitude)};
    case kL2: case kSumSquare: return {sum_of(type, square)};
    case kLogSumExp: return {largest_of(type), sum_of(type, weight)};
    default: return {sum_of(type)};
  }
  // clang-format on
}

/// In terms of the last total, the first, and the length of a line.
const char* spelling(Reduce::Kind kind) {
  // clang-format off
  switch (kind) {
    case kMean: return "over({0}, {2})";
    case kL2: return "sqrt({0})";
    case kLogSum: return "log({0})";
    case kLogSumExp: return "fabs({1}) < infinity() ? {1} + log({0}) : {1}";
    default: return "{0}";
  }
  // clang-format on
}

void lower_reduce(Planner& p, const Reduce& op) {
  const Expr x = p.formula(p.input(0));
  const DType type = accumulator_type(op.kind, x->dtype);
  const Sweep sweep{x, op.axes(p.facts()), folds_for(op.kind, type)};
  const std::string length = fmt::format("{}({})", type_name(type), number(sweep.length()));
  Formula result = for_each_line(p, sweep, p.shape(p.output()), x->dtype, [=, &op](Code& code, const Element& line) {
    return code.let(type,
                    fmt::format(fmt::runtime(spelling(op.kind)), line.totals.back().text, line.totals[0].text, length));
  });
  result.narrow &= op.kind == kMean || op.kind == kMax || op.kind == kMin;
  p.define(p.output(), std::move(result));
}

/// The element's place in its line, as an int64.
std::string place_in_line(Code& code, const Element& element, const Shape& shape, const Ints& axes) {
  Index place;
  for (const int64_t axis : axes) place = place * shape[axis] + element.at[axis];
  return fmt::format("i64({})", code.text(place));
}

/// Finds the first or the last place in a line at which a condition holds.
Fold search(const Sweep& sweep, bool finds_last, std::function<std::string(const Element&, const std::string&)> holds) {
  const Scalar none = finds_last ? lowest(DType::kI64) : highest(DType::kI64);
  const auto term = [=, shape = sweep.x->shape, axes = sweep.axes](Code& code, const Element& element) {
    const std::string place = place_in_line(code, element, shape, axes);
    return code.let(DType::kI64, fmt::format("{} ? {} : {}", holds(element, place), place, none.text));
  };
  return {finds_last ? "Largest" : "Smallest", none, term};
}

void lower_arg_extreme(Planner& p, const ArgExtreme& op) {
  const Expr x = p.formula(p.input(0));
  const Fold smallest =
      is_float(x->dtype) ? Fold{"SmallestNumber", literal(NAN, x->dtype)} : Fold{"Smallest", highest(x->dtype)};
  const auto axis = static_cast<int64_t>(resolve_axis(op.axis, x->shape.size()));
  Sweep sweep{x, {axis}, {op.largest ? largest_of(x->dtype) : smallest}};
  sweep.folds.push_back(search(sweep, op.prefer_last, [](const Element& element, const std::string&) {
    return are_alike(element.x, element.totals[0]);
  }));
  p.define(p.output(), for_each_line(p, sweep, p.shape(p.output()), DType::kI64, last_total));
}

Formula hardmax(Planner& p, Sweep sweep) {
  const DType dtype = sweep.x->dtype;
  sweep.folds = {{"LargestNumber", literal(NAN, dtype)}};
  // The first element stands until a larger one comes, and none is larger than NaN.
  sweep.folds.push_back(search(sweep, false, [](const Element& element, const std::string& place) {
    return fmt::format("({0} == {1} || ({2} == 0 && {0} != {0}))", element.x.text, element.totals[0].text, place);
  }));
  return for_each_element(p, sweep, dtype, [=, shape = sweep.x->shape](Code& code, const Element& element) {
    return code.let(dtype, place_in_line(code, element, shape, sweep.axes) + " == " + element.totals[1].text);
  });
}

/// The weights of 1 are counted apart, since a sum with them would lose a log-probability near zero.
Formula log_softmax(Planner& p, Sweep sweep) {
  const DType dtype = sweep.x->dtype;
  const auto lesser_weight = [=](Code& code, const Element& element) {
    const Scalar gap = below_peak(code, element);
    return code.let(dtype, fmt::format("{} == 0 ? 0 : {}", gap.text, weight(code, element).text));
  };
  const auto is_peak = [=](Code& code, const Element& element) {
    return code.let(dtype, below_peak(code, element).text + " == 0");
  };
  sweep.folds = {largest_of(dtype), sum_of(dtype, lesser_weight), sum_of(dtype, is_peak)};
  return for_each_element(p, sweep, dtype, [=](Code& code, const Element& element) {
    const Scalar rest = code.let(dtype, fmt::format("{} + ({} - 1)", element.totals[1].text, element.totals[2].text));
    return apply(code, BinaryFn::kSub, below_peak(code, element), apply(code, UnaryFn::kLog1p, rest));
  });
}

void lower_softmax(Planner& p, const Softmax& op) {
  // Scores may have had a mask added, which needs the range of f32.
  if (const Expr scores = p.held(p.input(0)); scores->anchor) p.stored(p.input(0), scores->dtype);
  const Expr x = p.formula(p.input(0));
  const size_t first = resolve_axis(op.axis, x->shape.size());
  const Sweep sweep{x,
                    axes_between(first, op.through_last_axis ? x->shape.size() : first + 1),
                    {largest_of(x->dtype), sum_of(x->dtype, weight)}};
  if (op.kind == Softmax::Kind::kHardmax) return p.define(p.output(), hardmax(p, sweep));
  if (op.kind == Softmax::Kind::kLog) return p.define(p.output(), log_softmax(p, sweep));
  const auto normalised = [](Code& code, const Element& element) {
    return apply(code, BinaryFn::kMul, weight(code, element), apply(code, UnaryFn::kReciprocal, element.totals[1]));
  };
  p.define(p.output(), for_each_element(p, sweep, x->dtype, normalised));
}

}  // namespace

Offer find_reduction(const Node& node) {
  return first_of({offer_for(node, lower_reduce), offer_for(node, lower_arg_extreme), offer_for(node, lower_softmax)});
}

}  // namespace strop::cuda
