// Operators that interpolate.

#include <algorithm>
#include <cmath>

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "ops/math/wide.h"
#include "ops/sampling.h"

namespace strop::cuda {
namespace {

// Up to so many taps on an axis are written out, and more are a loop.
constexpr int64_t kMostUnrolledTaps = 4;

/// Integers are blended in double, so that they round as on the CPU.
DType blending_type(DType dtype) { return is_float(dtype) ? working_type(dtype) : DType::kF64; }

/// Integers are rounded and clamped, since cubic weights overshoot.
Scalar from_blend(Code& code, const Scalar& blend, DType dtype) {
  if (is_float(dtype)) return blend;
  if (!is_integer(dtype)) return code.convert(blend, dtype);
  const Scalar low = literal(static_cast<double>(lowest_of(dtype)), DType::kF64);
  const Scalar high = literal(static_cast<double>(static_cast<uint64_t>(highest_of(dtype))), DType::kF64);
  const std::string clamped = fmt::format("smaller(larger(rint({}), {}), {})", blend.text, low.text, high.text);
  return code.convert(code.let(DType::kF64, clamped), dtype);
}

/// Adds `weight * value` to the variable `sum`. A tie in an integer's rounding would go another way if it were fused.
void accumulate(Code& code, const std::string& sum, const std::string& condition, const Scalar& weight,
                const Scalar& value) {
  const char* product = value.dtype == DType::kF64 ? "__dmul_rn({}, {})" : "{} * {}";
  code.line("if ({}) {} += {};", condition.empty() ? "true" : condition, sum,
            fmt::format(fmt::runtime(product), weight.text, value.text));
}

Formula mapped(const Expr& x, DType dtype, std::function<Scalar(Code&, const Scalar&)> map) {
  Formula result = derived_from({&x, 1}, x->shape, dtype);
  result.order = x->order;
  result.at = [x, map = std::move(map)](Code& code, const Position& at) { return map(code, x->at(code, at)); };
  return result;
}

/// How many times each input position is repeated, if that is all that the taps do.
std::optional<int64_t> repetitions(const Resize::AxisTaps& taps, int64_t input) {
  const int64_t output = std::ssize(taps.indices);
  if (taps.width != 1 || output % input != 0) return std::nullopt;
  for (int64_t i = 0; i < output; ++i) {
    if (taps.indices[i] != i / (output / input)) return std::nullopt;
  }
  return output / input;
}

Formula resized_along(Planner& p, const Expr& x, size_t axis, const Resize::AxisTaps& taps) {
  const int64_t input = x->shape[axis];
  const int64_t width = taps.width;
  const Shape table = {std::ssize(taps.indices) / width, width};
  Formula result = derived_from({&x, 1}, x->shape, x->dtype);
  result.shape[axis] = table[0];
  result.order = x->order;
  if (const std::optional<int64_t> times = repetitions(taps, input)) {
    result.length = x->length;
    result.at = [=](Code& code, const Position& at) { return x->at(code, with(at, axis, at[axis] / *times)); };
    return result;
  }
  const View indices = p.constant(Tensor::from_ints(counting_type(input), table, taps.indices));
  const auto tap = [=](Code& code, const Position& at, const Index& t) {
    return x->at(code, with(at, axis, code.index(code.load(indices, {at[axis], t}).text, input)));
  };
  if (width == 1) {
    result.at = [=](Code& code, const Position& at) { return tap(code, at, 0); };
    return result;
  }
  const View weights = p.constant(Tensor::from_doubles(working_type(x->dtype), table, taps.weights));
  result.length = (x->length + 2) * static_cast<int>(std::min(width, 4 * kMostUnrolledTaps));
  result.at = [=](Code& code, const Position& at) {
    const std::string sum = code.variable(weights.dtype, "0");
    const auto add = [&](const Index& t) {
      const Scalar weight = code.load(weights, {at[axis], t});
      // An infinity under a weight of zero does not count.
      accumulate(code, sum, weight.text + " != 0", weight, tap(code, at, t));
    };
    if (width > kMostUnrolledTaps) code.loop(width, add);
    for (int64_t t = 0; width <= kMostUnrolledTaps && t < width; ++t) add(t);
    return Scalar{sum, weights.dtype};
  };
  return result;
}

Formula extrapolated(Planner& p, const Expr& x, size_t axis, const Ints& outside, float value) {
  Ints flags(x->shape[axis]);
  for (const int64_t position : outside) flags[position] = 1;
  const View is_outside = p.constant(Tensor::from_ints(DType::kBool, {x->shape[axis]}, flags));
  Formula result = derived_from({&x, 1}, x->shape, x->dtype);
  result.order = x->order;
  result.at = [=, fill = literal(Tensor::scalar(x->dtype, value))](Code& code, const Position& at) {
    const Scalar own = x->at(code, at);
    return code.let(x->dtype, fmt::format("{} ? {} : {}", code.load(is_outside, {at[axis]}).text, fill.text, own.text));
  };
  return result;
}

void lower_resize(Planner& p, const Resize& op) {
  // Both axes of a bilinear blend go in one kernel. With more taps than that, it pays to store what is between.
  constexpr int64_t kMostFusedTaps = 4;
  const std::vector<Resize::AxisTaps> tables = op.taps(p.facts());
  const Shape from = p.shape(p.input(0));
  const Shape to = p.shape(p.output());
  Expr x = p.reusable(p.input(0));
  const DType dtype = x->dtype;
  const bool blends = std::ranges::any_of(tables, [](const auto& table) { return table.width > 1; });
  const bool converts = blends && !is_float(dtype);
  if (converts)
    x = share(mapped(x, DType::kF64, [](Code& code, const Scalar& v) { return code.convert(v, DType::kF64); }));
  int64_t taps = 1;
  // In the reference kernel's order.
  for (const bool shrinking : {true, false}) {
    for (size_t axis = tables.size(); axis-- > 0;) {
      if ((to[axis] < from[axis]) != shrinking) continue;
      if (taps > 1 && tables[axis].width > 1 && taps * tables[axis].width > kMostFusedTaps) {
        Formula between = formula_of(p.allocate(working_type(x->dtype), x->shape, x->order));
        p.emit(x, *between.view);
        std::tie(between.dtype, between.narrow) = std::pair(x->dtype, x->narrow);
        x = share(std::move(between));
        taps = 1;
      }
      taps *= tables[axis].width;
      x = share(resized_along(p, x, axis, tables[axis]));
    }
  }
  if (converts) x = share(mapped(x, dtype, [=](Code& code, const Scalar& v) { return from_blend(code, v, dtype); }));
  for (size_t axis = 0; axis < tables.size(); ++axis) {
    if (!tables[axis].outside.empty())
      x = share(extrapolated(p, x, axis, tables[axis].outside, op.extrapolation_value));
  }
  p.define(p.output(), *x);
}

/// One pixel on one axis.
struct Tap {
  Index pixel;
  std::string is_inside;
  Scalar weight;
};

/// The taps round the point that the grid's `unit` gives on an axis of `size`.
std::vector<Tap> taps_at(Code& code, const GridSample& op, const Scalar& unit, int64_t size, DType dtype) {
  const int width = op.mode == GridSample::Mode::kNearest ? 1 : (op.mode == GridSample::Mode::kLinear ? 2 : 4);
  // A tie between two pixels is settled in the grid's own precision.
  const Scalar wide = code.convert(unit, width == 1 ? unit.dtype : DType::kF64);
  const Scalar point =
      code.let(DType::kF64, fmt::format("grid_point<{}>({}, {})", op.align_corners, wide.text, number(size)));
  const Scalar centre = code.let(DType::kF64, fmt::format("{}({})", width == 1 ? "rint" : "floor", point.text));
  const Scalar fraction = code.let(dtype, fmt::format("{} - {}", point.text, centre.text));
  std::vector<Tap> taps;
  for (int offset = -(width - 1) / 2; std::ssize(taps) < width; ++offset) {
    const Scalar index = code.let(DType::kI64, fmt::format("i64({}) + {}", centre.text, offset));
    const std::string pixel = op.padding == GridSample::Padding::kReflection
                                  ? fmt::format("reflected<{}>({}, {})", op.align_corners, index.text, number(size))
                                  : fmt::format("nearest_pixel({}, {})", index.text, number(size));
    Tap& tap = taps.emplace_back(Tap{code.index(pixel, size)});
    if (op.padding == GridSample::Padding::kZeros)
      tap.is_inside = code.let(DType::kBool, fmt::format("u64({}) < u64({})", index.text, number(size))).text;
    tap.weight = code.let(dtype, fmt::format("tap_weight<{}>({} - {})", width, offset, fraction.text));
  }
  return taps;
}

void lower_grid_sample(Planner& p, const GridSample& op) {
  // Long enough that no reader computes it twice.
  constexpr int kLength = 32;
  const Expr x = share(formula_of(p.stored(p.input(0))));
  const Expr grid = p.reusable(p.input(1));
  const DType dtype = p.fact(p.output()).dtype;
  Formula result = derived_from(std::array{p.held(p.input(0)), grid}, p.shape(p.output()), dtype);
  result.order = x->order;
  result.length += kLength;
  result.at = [=, &op](Code& code, const Position& at) {
    code.include("sampling.cuh");
    const DType wide = blending_type(dtype);
    const int64_t axes = std::ssize(at) - 2;
    Position in_grid = at;
    in_grid.erase(in_grid.begin() + 1);
    in_grid.emplace_back();
    std::vector<std::vector<Tap>> taps;
    for (int64_t axis = 0; axis < axes; ++axis) {
      in_grid.back() = axes - 1 - axis;
      taps.push_back(taps_at(code, op, grid->at(code, in_grid), x->shape[2 + axis], wide));
    }
    const std::string sum = code.variable(wide, "0");
    const Shape stencil(axes, std::ssize(taps[0]));
    for (int64_t i = 0; i < element_count(stencil); ++i) {
      Position source = {at[0], at[1]};
      Scalar weight = literal(1, wide);
      std::string is_inside;
      for (const Index& choice : position_of(i, stencil)) {
        const Tap& tap = taps[source.size() - 2][choice.constant()];
        source.push_back(tap.pixel);
        weight = code.let(wide, fmt::format("{} * {}", weight.text, tap.weight.text));
        is_inside = code.both(is_inside, tap.is_inside);
      }
      accumulate(code, sum, is_inside, weight, code.convert(x->at(code, source), wide));
    }
    return from_blend(code, {sum, wide}, dtype);
  };
  p.define(p.output(), std::move(result));
}

}  // namespace

Offer find_resize(const Node& node) {
  // Every tap is written out.
  constexpr size_t kMostSampledAxes = 3;
  if (node.as<GridSample>() && node.input(0) != nullptr) {
    const std::optional<Dims>& image = node.input(0)->fact.shape;
    if (!image || image->size() > 2 + kMostSampledAxes)
      return refuse(fmt::format("the image may have over {} spatial axes", kMostSampledAxes));
  }
  return first_of({offer_for(node, lower_resize), offer_for(node, lower_grid_sample)});
}

}  // namespace strop::cuda
