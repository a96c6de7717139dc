#include <algorithm>

#include "base/memory.h"
#include "base/strided_copy.h"
#include "ops/movement.h"
#include "ops/patterns.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// Copies as much of `x` as fits into `y`, shifted by `shifts` along each axis.
void copy_shifted(const Tensor& x, std::span<const int64_t> shifts, Tensor& y) {
  Shape overlap(x.rank());
  Ints from(x.rank());
  Ints to(x.rank());
  for (size_t i = 0; i < x.rank(); ++i) {
    if (shifts[i] <= -x.shape()[i] || shifts[i] >= y.shape()[i] || x.shape()[i] == 0) return;
    from[i] = std::max<int64_t>(-shifts[i], 0);
    to[i] = std::max<int64_t>(shifts[i], 0);
    overlap[i] = std::min(x.shape()[i] - from[i], y.shape()[i] - to[i]);
  }
  const Ints x_strides = dense_strides(x.shape());
  const Ints y_strides = dense_strides(y.shape());
  const size_t width = size_of(x.dtype());
  strided_copy(overlap, width, x.bytes() + offset_of(from, x_strides) * width, x_strides,
               y.mutable_bytes() + offset_of(to, y_strides) * width, y_strides);
}

/// Where position `i`, which may lie outside an axis of `size`, reads from.
int64_t source_position(Pad::Mode mode, int64_t i, int64_t size) {
  if (mode == Pad::Mode::kEdge) return std::clamp<int64_t>(i, 0, size - 1);
  if (mode == Pad::Mode::kWrap) return (i % size + size) % size;
  return i < 0 ? -i : std::min(i, 2 * (size - 1) - i);
}

/// The modes that repeat the input crop first, and need enough left to repeat.
void check_repeatable(Pad::Mode mode, int64_t size, int64_t before, int64_t after) {
  const int64_t kept = checked_add(checked_add(size, std::min<int64_t>(before, 0)), std::min<int64_t>(after, 0));
  const int64_t added = std::max(before, after);
  if (added > 0 && (kept < 1 || (mode == Pad::Mode::kReflect && added >= kept))) {
    fail("an axis of size {} is too short to pad by {} and {} in this mode", size, before, after);
  }
}

}  // namespace

CenterCropPad::CenterCropPad(const Node& node) : axes(node.attributes.integers("axes")) {
  sizing_inputs = inputs_at(1);
}

void CenterCropPad::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  out[0].dtype = in[0].dtype;
  Dims dims = in[0].dims();
  out[0].shape = unknown_dims(dims.size());
  const Ints resized = axes.empty() ? counting(dims.size()) : resolve_distinct_axes(axes, dims.size());
  const Dims sizes = list_elements(in[1], "the shape");
  if (sizes.size() != resized.size()) fail("{} sizes do not fit {} axes", sizes.size(), resized.size());
  for (size_t i = 0; i < sizes.size(); ++i) dims[resized[i]] = as_size(sizes[i]);
  out[0].shape = std::move(dims);
}

void CenterCropPad::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  Tensor& y = call.out[0];
  Ints shifts(x.rank());
  for (size_t i = 0; i < x.rank(); ++i) shifts[i] = (y.shape()[i] - x.shape()[i]) / 2;
  fill_with(Tensor::zeros(x.dtype(), {}), y);
  copy_shifted(x, shifts, y);
}

Pad::Pad(const Node& node)
    : mode(static_cast<Mode>(node.attributes.choice("mode", {"constant", "reflect", "edge", "wrap"}))),
      from_attributes_(node.version < 11) {
  if (from_attributes_) {
    amounts_ = node.attributes.get<Ints>("pads");
    fill_ = node.attributes.number("value", 0);
  } else {
    sizing_inputs = inputs_at(1, 3);
  }
}

Dims Pad::amounts(Facts in) const {
  const size_t rank = in[0].rank();
  const Dims listed = from_attributes_ ? to_dims(amounts_) : list_elements(in[1], "the pads");
  const Ints axes = !from_attributes_ && in.has(3)
                        ? resolve_distinct_axes(to_shape(list_elements(in[3], "the axes")), rank)
                        : counting(rank);
  if (listed.size() != 2 * axes.size()) fail("{} pads do not fit {} axes", listed.size(), axes.size());
  Dims all(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    all[axes[i]] = listed[i];
    all[rank + axes[i]] = listed[axes.size() + i];
  }
  return all;
}

Tensor Pad::fill(Facts in) const {
  if (in[0].dtype == DType::kUndefined) throw Unknown{};
  if (from_attributes_) return Tensor::scalar(in[0].dtype, fill_);
  if (!in.has(2) || in[2].size() == 0) return Tensor::zeros(in[0].dtype, {});
  return in[2].constant().reshaped({}).aligned();
}

void Pad::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  if (from_attributes_) {
    require_numeric(in[0]);
  } else if (in.has(2)) {
    require_same_dtype(in[0], in[2]);
    if (in[2].shape && in[2].size() != 0) require_one_element(in[2], "the constant value");
  }
  out[0].dtype = in[0].dtype;
  Dims dims = in[0].dims();
  out[0].shape = unknown_dims(dims.size());
  const Dims pads = amounts(in);
  for (size_t i = 0; i < dims.size(); ++i) {
    const Dim& before = pads[i];
    const Dim& after = pads[dims.size() + i];
    if (mode != Mode::kConstant && all_constant(Dims{dims[i], before, after})) {
      check_repeatable(mode, dims[i].value(), before.value(), after.value());
    }
    // Amounts that cancel must still be small enough for a kernel's arithmetic.
    for (const Dim& amount : {before, after}) {
      if (amount.is_constant()) checked_mul(amount.value(), 32);
    }
    dims[i] = as_size(dims[i] + before + after);
  }
  out[0].shape = std::move(dims);
}

void Pad::reference(const Call& call) const {
  const KnownFacts facts(call.in);
  const Ints pads = to_shape(amounts(facts.get()));
  Tensor x = call.in[0];
  Tensor& y = call.out[0];
  if (mode == Mode::kConstant) {
    fill_with(fill(facts.get()), y);
    copy_shifted(x, pads, y);
    return;
  }
  for (size_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[x.rank() + axis];
    if (before == 0 && after == 0) continue;
    const int64_t first = std::max<int64_t>(-before, 0);
    const int64_t kept = x.shape()[axis] - first + std::min<int64_t>(after, 0);
    check_memory(y.shape()[axis], sizeof(int64_t));
    Ints positions = counting(y.shape()[axis]);
    for (int64_t& i : positions) i = first + source_position(mode, i - std::max<int64_t>(before, 0), kept);
    x = take(x, axis, positions);
  }
  y = x;
}

void register_padding(Registry& registry) {
  registry.add<Pad>("Pad");
  registry.add<CenterCropPad>("CenterCropPad", 18);
}

}  // namespace strop
