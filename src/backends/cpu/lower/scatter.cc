#include <cstring>

#include "backends/cpu/chain.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

/// Consecutive updates that go to consecutive places, in bytes.
struct Run {
  int64_t target;
  int64_t size;
};

/// ScatterND with known indices, which is how exporters spell assignment to a slice.
bool lower_scatter(Planner& p) {
  const Tensor& indices = p.fact(p.input(1)).constant();
  if (indices.size() == 0 || p.fact(p.input(2)).size() == 0) return false;
  const Shape shape = p.shape(p.output());
  const Ints strides = dense_strides(shape);
  const DType dtype = working_type(p.fact(p.output()).dtype);
  const auto size = static_cast<int64_t>(size_of(dtype));
  const int64_t depth = indices.dim(-1);
  const Ints positions = indices.to_ints();
  std::vector<Run> runs;
  for (int64_t first = 0; first < indices.size(); first += depth) {
    int64_t target = 0;
    for (int64_t axis = 0; axis < depth; ++axis) {
      const int64_t position = positions[first + axis];
      if (position < -shape[axis] || position >= shape[axis]) return false;
      target += (position < 0 ? position + shape[axis] : position) * strides[axis] * size;
    }
    if (runs.empty() || runs.back().target + runs.back().size != target) runs.push_back({target, 0});
    runs.back().size += strides[depth - 1] * size;
  }

  const View updates = p.arranged(p.view(p.input(2)), row_major(p.fact(p.input(2)).rank()));
  const View out = p.allocate(dtype, shape, row_major(shape.size()));
  emit_copy(p, p.view(p.input(0)), out);
  p.emit("scatter", {updates.buffer, out.buffer},
         [runs = std::move(runs), from = updates.address(), to = out.address()](const Frame& frame) {
           const std::byte* source = frame.at<std::byte>(from);
           for (const Run& run : runs) {
             std::memcpy(frame.at<std::byte>(to) + run.target, source, run.size);
             source += run.size;
           }
         });
  p.define(p.output(), out);
  return true;
}

/// A comparison of each index with every position, which joins a chain.
bool lower_one_hot(Planner& p) {
  constexpr int64_t kLongestAxis = 1 << 15;
  const Shape shape = p.shape(p.output());
  const size_t axis = resolve_axis(p.node().attributes.integer("axis", -1), shape.size());
  const Tensor& off_and_on = p.fact(p.input(2)).constant();
  const DType dtype = off_and_on.dtype();
  if (!is_numeric(dtype) || !off_and_on.cast(DType::kF32).cast(dtype).same_bits(off_and_on) ||
      !is_integer(p.fact(p.input(0)).dtype) || shape[axis] > kLongestAxis)
    return false;
  const std::vector<double> values = off_and_on.to_doubles();

  Shape index_shape = shape;
  index_shape[axis] = 1;
  const Expr indices = leaf(p.reshaped(converted(p, p.view(p.input(0)), DType::kF32), index_shape));
  const auto matches = [&](int64_t first) {
    Shape along_axis(shape.size(), 1);
    Ints positions = row_major(along_axis[axis] = shape[axis]);
    for (int64_t& position : positions) position += first;
    return apply(Op::kEqual, indices, leaf(p.constant(Tensor::from_ints(DType::kF32, along_axis, positions))));
  };
  const Expr is_hot = apply(Op::kMax, matches(0), matches(-shape[axis]));
  const Expr result = apply({Op::kSelect}, {is_hot, leaf(p.scalar(values[1])), leaf(p.scalar(values[0]))});
  if (p.is_float(p.output())) {
    define_chain(p, result);
  } else {
    const bool is_small = is_integer(dtype) && std::max(std::abs(values[0]), std::abs(values[1])) < 0x1p31;
    p.define(p.output(),
             converted(p, materialise(p, result, is_small ? DType::kI32 : DType::kF32, shape, row_major(shape.size())),
                       dtype));
  }
  return true;
}

}  // namespace

Lowering find_scatter(const Node& node, Weights& /*weights*/) {
  if (node.is("ScatterND") && node.attributes.text("reduction", "none") == "none") return lower_scatter;
  return node.is("OneHot") ? lower_one_hot : Lowering();
}

}  // namespace strop::cpu
