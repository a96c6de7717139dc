#include "ops/movement.h"

#include <algorithm>

#include "backends/cpu/copy.h"
#include "backends/cpu/lower/lowerings.h"
#include "base/limits.h"

namespace strop::cpu {
namespace {

bool lower_reshaping(Planner& p, const Reshaping& /*op*/) {
  const Shape shape = p.shape(p.output());
  // A product stays open to fusion through any view of all its elements.
  if (const auto [producer, layout] = p.pending(p.input(0)); producer) {
    if (const std::optional<View> reshaped = layout.reshaped(shape)) {
      p.define(p.output(), *reshaped, producer);
      return true;
    }
  }
  p.define(p.output(), p.reshaped(p.stored(p.input(0)), shape));
  return true;
}

bool lower_transpose(Planner& p, const Transpose& op) {
  const auto [producer, layout] = p.pending(p.input(0));
  const View x = producer ? layout : p.stored(p.input(0));
  p.define(p.output(), x.permuted(op.permutation(x.rank())), producer);
  return true;
}

bool lower_slice(Planner& p, const Slice& op) {
  const std::vector<Slice::Range> ranges = op.ranges(p.facts());
  View x = p.stored(p.input(0));
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    x = x.sliced(axis, ranges[axis].start.value(), ranges[axis].count.value(), ranges[axis].step);
  }
  p.define(p.output(), x);
  return true;
}

bool lower_split(Planner& p, const Split& op) {
  const auto outputs = p.node().outputs();
  if (std::find(outputs.begin(), outputs.end(), nullptr) != outputs.end()) return false;
  const View x = p.stored(p.input(0));
  const size_t axis = resolve_axis(op.axis, x.rank());
  int64_t start = 0;
  for (const Value* part : outputs) {
    const int64_t size = p.shape(part)[axis];
    p.define(part, x.sliced(axis, start, size));
    start += size;
  }
  return true;
}

bool lower_expand(Planner& p, const Expand& /*op*/) {
  p.define(p.output(), p.stored(p.input(0)).broadcast_to(p.shape(p.output())));
  return true;
}

bool lower_tile(Planner& p, const strop::Tile& /*op*/) {
  const Shape shape = p.shape(p.output());
  if (2 * shape.size() > kMaxRank) return false;
  const View x = p.stored(p.input(0));
  View repeated{x.buffer, x.offset, x.dtype, {}, {}};
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    repeated.shape.insert(repeated.shape.end(), {shape[axis] / x.shape[axis], x.shape[axis]});
    repeated.strides.insert(repeated.strides.end(), {0, x.strides[axis]});
  }
  p.define(p.output(), p.reshaped(repeated, shape));
  return true;
}

bool lower_concat(Planner& p, const Concat& op) {
  const Shape shape = p.shape(p.output());
  const size_t axis = resolve_axis(op.axis, shape.size());
  const auto parts = p.node().inputs();
  const Value* largest = *std::max_element(
      parts.begin(), parts.end(), [&](const Value* a, const Value* b) { return p.shape(a)[axis] < p.shape(b)[axis]; });
  if (p.shape(largest) == shape && !p.home(p.output())) {
    p.define(p.output(), p.stored(largest));
    return true;
  }
  // Parts one element thick do not say where the axis belongs, and a result of the region has to be row-major.
  const bool is_free = p.shape(largest)[axis] > 1 && !p.leaves_region(p.output());
  const View joined = p.allocate_rows(p.output(), is_free ? p.natural_order(largest) : row_major(shape.size()));
  int64_t start = 0;
  for (const Value* part : parts) {
    const int64_t size = p.shape(part)[axis];
    p.place(part, joined.sliced(axis, start, size));
    start += size;
  }
  p.define(p.output(), joined);
  return true;
}

/// Fills the borders of one axis from the `size` elements that start at `before`.
void extend(Planner& p, Pad::Mode mode, const View& all, size_t axis, int64_t before, int64_t size) {
  const int64_t end = before + size;
  const int64_t after = all.shape[axis] - end;
  const int64_t step = mode == Pad::Mode::kEdge ? 0 : mode == Pad::Mode::kReflect ? -1 : 1;
  const int64_t left = mode == Pad::Mode::kEdge ? before : mode == Pad::Mode::kReflect ? 2 * before : size;
  const int64_t right = mode == Pad::Mode::kWrap ? before : end - 1 + step;
  emit_copy(p, all.sliced(axis, left, before, step), all.sliced(axis, 0, before));
  emit_copy(p, all.sliced(axis, right, after, step), all.sliced(axis, end, after));
}

bool lower_pad(Planner& p, const Pad& op) {
  const Ints amounts = to_shape(op.amounts(p.facts()));
  const Shape shape = p.shape(p.input(0));
  const size_t rank = shape.size();
  const Ints before(amounts.begin(), amounts.begin() + std::ssize(shape));
  const Ints after(amounts.begin() + std::ssize(shape), amounts.end());
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [least, most] = std::minmax(before[axis], after[axis]);
    const bool repeats = (op.mode == Pad::Mode::kReflect || op.mode == Pad::Mode::kWrap) && most >= shape[axis];
    if (least < 0 || repeats || shape[axis] == 0) return false;
  }
  if (p.shape(p.output()) == shape) {
    p.define(p.output(), p.stored(p.input(0)));
    return true;
  }
  const Tensor fill = op.mode == Pad::Mode::kConstant ? op.fill(p.facts()) : Tensor();
  const View x = p.view(p.input(0));
  Ints order = x.order();
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == 1 && before[axis] + after[axis] > 0) order = row_major(rank);
  }
  if (fill) {
    p.define(p.output(), padded(p, x, before, after, p.constant(fill.cast(x.dtype).reshaped({})), order));
    return true;
  }
  const View result = p.allocate(x.dtype, p.shape(p.output()), order);
  const auto filled_up_to = [&](size_t first_bare) {
    View part = result;
    for (size_t axis = first_bare; axis < rank; ++axis) part = part.sliced(axis, before[axis], shape[axis]);
    return part;
  };
  emit_copy(p, x, filled_up_to(0));
  for (size_t axis = 0; axis < rank; ++axis)
    extend(p, op.mode, filled_up_to(axis + 1), axis, before[axis], shape[axis]);
  p.define(p.output(), result);
  return true;
}

}  // namespace

Lowering find_movement(const Node& node, Weights& /*weights*/) {
  return first_of({lowering_for(node, lower_reshaping), lowering_for(node, lower_transpose),
                   lowering_for(node, lower_slice), lowering_for(node, lower_split), lowering_for(node, lower_expand),
                   lowering_for(node, lower_tile), lowering_for(node, lower_concat), lowering_for(node, lower_pad)});
}

}  // namespace strop::cpu
