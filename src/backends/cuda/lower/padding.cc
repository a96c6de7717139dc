#include <algorithm>

#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "ops/movement.h"
#include "ops/patterns.h"

namespace strop::cuda {
namespace {

/// Defines the output as input 0, shifted along each axis, with `fill` all round it.
void define_shifted(Planner& p, const Ints& shifts, const Expr& fill) {
  const Expr x = readable(p.formula(p.input(0)));
  Formula result = derived_from(std::array{x, fill}, p.shape(p.output()), x->dtype);
  result.order = x->order;
  result.at = [=](Code& code, Position at) {
    const Scalar outside = only_element(code, fill);
    if (element_count(x->shape) == 0) return outside;
    std::string inside;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      at[axis] = at[axis] - shifts[axis];
      inside = code.both(inside, code.within(at[axis], x->shape[axis]));
    }
    return code.when(
        inside, [&] { return x->at(code, at); }, outside);
  };
  p.define(p.output(), std::move(result));
}

/// Where position `index`, which may lie outside an axis of `size`, reads from.
Index repeated(Code& code, Pad::Mode mode, const Index& index, int64_t size) {
  if (index.min() >= 0 && index.max() < size) return index;
  if (mode == Pad::Mode::kWrap) return index % size;
  const char* spelling =
      mode == Pad::Mode::kEdge ? "smaller(larger({0}, Idx(0)), {1})" : "{0} < 0 ? -{0} : smaller({0}, 2 * {1} - {0})";
  return code.index(fmt::format(fmt::runtime(spelling), code.text(index), number(size - 1)), size);
}

void lower_pad(Planner& p, const Pad& op) {
  const Ints pads = to_shape(op.amounts(p.facts()));
  if (op.mode == Pad::Mode::kConstant) {
    const bool is_given = p.input(2) != nullptr && p.fact(p.input(2)).size() != 0;
    return define_shifted(p, pads, is_given ? p.reusable(p.input(2)) : share(filled({}, literal(op.fill(p.facts())))));
  }
  const Expr x = p.formula(p.input(0));
  Formula result = derived_from({&x, 1}, p.shape(p.output()), x->dtype);
  result.order = x->order;
  result.at = [=, &op](Code& code, Position at) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      // Cropping comes first.
      const int64_t first = std::max<int64_t>(-pads[axis], 0);
      const int64_t kept = x->shape[axis] - first + std::min<int64_t>(pads[at.size() + axis], 0);
      at[axis] = repeated(code, op.mode, at[axis] - std::max<int64_t>(pads[axis], 0), kept) + first;
    }
    return x->at(code, at);
  };
  p.define(p.output(), std::move(result));
}

void lower_center_crop_pad(Planner& p, const CenterCropPad& /*op*/) {
  Ints shifts = p.shape(p.output());
  std::ranges::transform(shifts, p.shape(p.input(0)), shifts.begin(),
                         [](int64_t to, int64_t from) { return (to - from) / 2; });
  define_shifted(p, shifts, share(filled({}, literal(0, p.fact(p.output()).dtype))));
}

}  // namespace

Offer find_padding(const Node& node) {
  return first_of({offer_for(node, lower_pad), offer_for(node, lower_center_crop_pad)});
}

}  // namespace strop::cuda
