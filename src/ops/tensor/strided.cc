// Operators whose output is a strided view of their input.

#include <algorithm>

#include "base/strided_copy.h"
#include "ops/movement.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

// Beyond every size, yet far enough from the extremes of int64 for arithmetic.
constexpr int64_t kFar = int64_t{1} << 60;

/// A slice's bound counted from the start and not yet clamped, if its sign is known.
std::optional<Dim> from_start(const Dim& bound, const Dim& size) {
  if (bound.lower_bound() >= kFar) return size;
  if (bound.upper_bound() <= -kFar) return -1;
  if (bound.lower_bound() >= 0) return bound;
  if (bound.upper_bound() < 0) return bound + size;
  return std::nullopt;
}

Slice::Range slice_range(const Dim& size, const Dim& stated_start, const Dim& stated_end, int64_t step) {
  if (step == 0) fail("a step is 0");
  step = std::clamp(step, -kFar, kFar);
  const std::optional<Dim> start = from_start(stated_start, size);
  // Exporters also spell "to the end" in 32 bits.
  const std::optional<Dim> end = stated_end == INT32_MAX ? size : from_start(stated_end, size);
  if (!start || !end) return {Dim::unknown(), Dim::unknown(), step};
  // A size that is an expression, such as a convolution's, may not be provably positive, but it is.
  const auto not_negative = [&](const Dim& dim) { return dim == size ? dim : max(dim, 0); };

  Slice::Range range{max(*start, 0), 0, step};
  Dim extent;
  if (step > 0) {
    const Dim stop = min(*end, size);
    extent = start->lower_bound() >= 0 ? stop - *start : min(stop - *start, stop);
  } else {
    range.start = min(range.start, size - 1);
    extent = range.start - max(*end, -1);
  }
  range.count = ceil_div(not_negative(extent), Dim(std::abs(step)));
  // Keep what does not matter small, so that offsets and strides cannot overflow.
  if (range.count.upper_bound() <= 1) range.step = 1;
  if (range.count == 0) range.start = 0;
  return range;
}

}  // namespace

Transpose::Transpose(const Node& node) {
  if (node.attributes.has("perm")) permutation_ = node.attributes.integers("perm");
}

Ints Transpose::permutation(size_t rank) const {
  const Ints identity = counting(rank);
  if (!permutation_ || permutation_->empty()) return {identity.rbegin(), identity.rend()};
  if (!std::ranges::is_permutation(*permutation_, identity)) {
    fail("{} is not a permutation of {} axes", to_string(*permutation_), rank);
  }
  return *permutation_;
}

void Transpose::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  out[0].dtype = in[0].dtype;
  if (!in[0].shape && permutation_ && !permutation_->empty()) out[0].shape = unknown_dims(permutation_->size());
  Dims dims;
  for (const int64_t axis : permutation(in[0].rank())) dims.push_back(in[0].dim(axis));
  out[0].shape = std::move(dims);
  trace_elements(*this, in, 1, out);
}

void Transpose::reference(const Call& call) const {
  call.out[0] = call.in[0].transposed(permutation(call.in[0].rank()));
}

Slice::Slice(const Node& node) : from_attributes_(node.version < 10) {
  if (from_attributes_) {
    starts_ = node.attributes.get<Ints>("starts");
    ends_ = node.attributes.get<Ints>("ends");
    axes_ = node.attributes.integers("axes");
  } else {
    sizing_inputs = inputs_at(1, 2, 3, 4);
  }
}

std::vector<Slice::Range> Slice::ranges(Facts in) const {
  const Dims starts = from_attributes_ ? to_dims(starts_) : list_elements(in[1], "the starts");
  const Dims ends = from_attributes_ ? to_dims(ends_) : list_elements(in[2], "the ends");
  Ints axes = !from_attributes_ && in.has(3) ? to_shape(list_elements(in[3], "the axes")) : axes_;
  Ints steps = !from_attributes_ && in.has(4) ? to_shape(list_elements(in[4], "the steps")) : Ints();
  if (axes.empty()) axes = counting(starts.size());
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("the starts, ends, axes and steps must have the same length");
  }
  const Dims& dims = in[0].dims();
  axes = resolve_distinct_axes(axes, dims.size());
  std::vector<Range> result;
  for (const Dim& size : dims) result.push_back({0, size});
  for (size_t i = 0; i < axes.size(); ++i) result[axes[i]] = slice_range(dims[axes[i]], starts[i], ends[i], steps[i]);
  return result;
}

void Slice::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  out[0].dtype = in[0].dtype;
  out[0].shape = unknown_dims(in[0].rank());
  Dims dims;
  for (const Range& range : ranges(in)) dims.push_back(range.count);
  out[0].shape = std::move(dims);
  trace_elements(*this, in, 1, out);
}

void Slice::reference(const Call& call) const {
  const std::vector<Range> all = ranges(KnownFacts(call.in).get());
  Ints strides = dense_strides(call.in[0].shape());
  int64_t offset = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    offset += all[i].start.value() * strides[i];
    strides[i] *= all[i].step;
  }
  call.out[0] = call.in[0].strided(call.out[0].shape(), strides, offset);
}

Expand::Expand(const Node& /*node*/) { sizing_inputs = inputs_at(1); }

void Expand::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  out[0].dtype = in[0].dtype;
  Dims wanted = list_elements(in[1], "the shape");
  for (Dim& size : wanted) size = as_size(size);
  out[0].shape = broadcast(in[0].dims(), wanted);
  trace_elements(*this, in, 1, out);
}

void Expand::reference(const Call& call) const { call.out[0] = call.in[0].broadcast_to(call.out[0].shape()); }

Tile::Tile(const Node& /*node*/) { sizing_inputs = inputs_at(1); }

void Tile::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  out[0].dtype = in[0].dtype;
  if (in[0].shape) out[0].shape = unknown_dims(in[0].rank());
  Dims dims = list_elements(in[1], "the repeats");
  if (!in[0].shape) out[0].shape = unknown_dims(dims.size());
  if (dims.size() != in[0].rank()) fail("{} repeats do not fit {}", dims.size(), describe(in[0]));
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = as_size(dims[i]) * in[0].dims()[i];
  out[0].shape = std::move(dims);
  trace_elements(*this, in, 1, out);
}

void Tile::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  Tensor& y = call.out[0];
  const Ints own = dense_strides(x.shape());
  Shape shape;
  Ints strides;
  for (size_t i = 0; i < x.rank(); ++i) {
    shape.insert(shape.end(), {y.shape()[i] / x.shape()[i], x.shape()[i]});
    strides.insert(strides.end(), {0, own[i]});
  }
  strided_copy(shape, size_of(x.dtype()), x.bytes(), strides, y.mutable_bytes(), dense_strides(shape));
}

}  // namespace strop
