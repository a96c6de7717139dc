// A pool is a sweep over the taps of each window, which are further axes of its input.

#include <algorithm>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/sweep.h"
#include "ops/window.h"

namespace strop::cuda {
namespace {

/// A position among windows has the output's axes, and then the kernel's.
struct Windows {
  size_t rank() const { return window.kernel.size(); }

  /// It may lie in the padding.
  Position source(const Position& at) const {
    Position pixel = {at[0], at[1]};
    for (size_t i = 0; i < rank(); ++i)
      pixel.push_back(at[2 + i] * window.strides[i] + at[2 + rank() + i] * window.dilations[i] - window.pads_begin[i]);
    return pixel;
  }

  std::string is_inside(Code& code, const Position& pixel) const {
    std::string condition;
    for (size_t axis = 2; axis < input.size(); ++axis)
      condition = code.both(condition, code.within(pixel[axis], input[axis]));
    return condition;
  }

  /// How many taps of the window at `at` lie in the image, or also in its stated padding.
  std::string count_taps(Code& code, const Position& at, bool with_padding) const {
    std::string product = "1";
    const Position first = source(at);
    for (size_t i = 0; i < rank(); ++i) {
      const int64_t before = with_padding ? window.pads_begin[i] : 0;
      const int64_t size = before + input[2 + i] + (with_padding ? window.pads_end[i] : 0);
      const Index start = first[2 + i] + before;
      const bool has_all = start.min() >= 0 && start.max() + (window.kernel[i] - 1) * window.dilations[i] < size;
      product += " * " + (has_all ? number(window.kernel[i])
                                  : fmt::format("taps_within({}, {}, {}, {})", code.text(start), window.dilations[i],
                                                number(window.kernel[i]), number(size)));
    }
    return product;
  }

  Shape input;
  Window window;
};

Sweep sweep_over(Planner& p, const Windows& windows, const Scalar& padding) {
  const Window& window = windows.window;
  const bool overlap = !std::ranges::equal(window.kernel, window.strides, std::less_equal()) ||
                       std::ranges::any_of(window.dilations, [](int64_t step) { return step > 1; });
  const Expr x = overlap ? p.reusable(p.input(0)) : p.formula(p.input(0));
  Shape shape = {x->shape[0], x->shape[1]};
  shape.insert(shape.end(), window.output.begin(), window.output.end());
  shape.insert(shape.end(), window.kernel.begin(), window.kernel.end());
  const Ints axes = axes_between(x->shape.size(), shape.size());

  Formula taps = derived_from({&x, 1}, shape, x->dtype);
  // Where one window covers the image, its taps lie as the pixels do.
  const bool is_global = element_count(window.output) == 1;
  taps.order = is_global ? axes_between(2, x->shape.size()) : axes;
  for (const int64_t axis : x->order) taps.order.push_back(is_global && axis >= 2 ? axes[axis - 2] : axis);
  taps.at = [=](Code& code, const Position& at) {
    const Position pixel = windows.source(at);
    return code.when(
        windows.is_inside(code, pixel), [&] { return x->at(code, pixel); }, padding);
  };
  return {share(std::move(taps)), axes};
}

/// `sweep` finds each window's largest value.
Formula indices_of_largest(Planner& p, Sweep sweep, const Windows& windows, bool column_major) {
  const Shape image(windows.input.begin() + 2, windows.input.end());
  const Scalar none = highest(DType::kI64);
  const auto pixel_if_largest = [=](Code& code, const Element& tap) {
    const Position pixel = windows.source(tap.at);
    const Index offset = offset_at({pixel.begin() + 2, pixel.end()}, dense_strides(image));
    const std::string holds = code.both(windows.is_inside(code, pixel), are_alike(tap.x, tap.totals[0]));
    return code.let(DType::kI64, fmt::format("{} ? {} : {}", holds, code.text(offset), none.text));
  };
  sweep.folds.push_back({"Smallest", none, pixel_if_largest});

  Ints order = row_major(image.size());
  if (column_major) std::ranges::reverse(order);
  return for_each_line(p, sweep, p.shape(p.output(1)), DType::kI64, [=](Code& code, const Element& line) {
    const int64_t area = element_count(image);
    const std::string is_found = fmt::format("{} != {}", line.totals[1].text, none.text);
    const Index pixel = code.index(fmt::format("{} ? {} : 0", is_found, line.totals[1].text), area);
    const Index index = (line.at[0] * windows.input[1] + line.at[1]) * area +
                        offset_at(position_of(pixel, image), strides_in_order(image, order));
    return code.let(DType::kI64, fmt::format("{} ? {} : -1", is_found, code.text(index)));
  });
}

void lower_pool(Planner& p, const Pool& op) {
  const Windows windows{p.shape(p.input(0)), op.window(p.shape(p.input(0)))};
  const DType dtype = p.fact(p.input(0)).dtype;
  Sweep sweep = sweep_over(p, windows, op.kind == Pool::Kind::kMax ? lowest(dtype) : literal(0, dtype));
  Term result = [](Code&, const Element& line) { return line.totals[0]; };
  if (op.kind == Pool::Kind::kMax) {
    sweep.folds = {largest_of(dtype)};
    if (p.is_wanted(p.output(1))) p.define(p.output(1), indices_of_largest(p, sweep, windows, op.column_major_indices));
  } else if (op.kind == Pool::Kind::kAverage) {
    sweep.folds = {sum_of(dtype)};
    result = [=, &op](Code& code, const Element& line) {
      const std::string count = windows.count_taps(code, line.at, op.count_padding);
      const Scalar share = code.let(dtype, fmt::format("{} / larger<Idx>({}, 1)", literal(1, dtype).text, count));
      return apply(code, BinaryFn::kMul, line.totals[0], share);
    };
  } else {
    // Higher powers soon leave the range of f32.
    const DType type = op.p > 2 ? DType::kF64 : working_type(dtype);
    sweep.folds = {sum_of(type, [type, &op](Code& code, const Element& tap) {
      const Scalar magnitude = apply(code, UnaryFn::kAbs, code.convert(tap.x, type));
      return op.p == 1 ? magnitude : apply(code, BinaryFn::kPow, magnitude, literal(op.p, type));
    })};
    result = [type, &op](Code& code, const Element& line) {
      if (op.p == 2) return apply(code, UnaryFn::kSqrt, line.totals[0]);
      return op.p == 1 ? line.totals[0] : apply(code, BinaryFn::kPow, line.totals[0], literal(1 / op.p, type));
    };
  }
  if (!p.is_wanted(p.output())) return;
  Formula pooled = for_each_line(p, sweep, p.shape(p.output()), dtype, result);
  pooled.narrow &= op.kind != Pool::Kind::kLp;
  p.define(p.output(), std::move(pooled));
}

}  // namespace

Offer find_pool(const Node& node) { return offer_for(node, lower_pool); }

}  // namespace strop::cuda
