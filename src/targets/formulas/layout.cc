// The same operator on tensors of another shape, for targets that limit ranks or the batch.

#include <algorithm>

#include "ops/infer.h"
#include "ops/reduction.h"
#include "rewrite/queries.h"
#include "rewrite/selection.h"
#include "targets/formulas/formula.h"

namespace strop {
namespace {

/// One size may be open.
Expr reshaped(Expr x, const Dims& dims) {
  Ints shape;
  for (const Dim& dim : dims) shape.push_back(dim.is_constant() ? dim.value() : -1);
  if (std::ranges::count(shape, -1) > 1 || std::ranges::count(shape, 0) > 0) throw Unknown{};
  return x.fact().dims() == dims ? x : x.reshape(shape);
}

Expr like_output(Expr y, const Node& node) { return reshaped(y, node.output()->fact.dims()); }

/// Runs of neighbouring axes that can be taken as one. Axes of size 1 are in none.
std::vector<Ints> runs_of_axes(const Dims& dims, const std::function<bool(int64_t, int64_t)>& belong_together) {
  std::vector<Ints> runs;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 1) continue;
    if (runs.empty() || !belong_together(runs.back().back(), axis)) runs.emplace_back();
    runs.back().push_back(axis);
  }
  return runs;
}

Dims merged(const Dims& dims, const std::vector<Ints>& runs) {
  Dims sizes;
  for (const Ints& run : runs) sizes.push_back(product(permuted(dims, run)));
  return sizes;
}

/// A Transpose with as few axes as can express it.
struct MergedTranspose {
  explicit MergedTranspose(const Node& node) {
    const Dims& dims = node.input(0)->fact.dims();
    Ints moved = permutation_of(node);
    std::erase_if(moved, [&](int64_t axis) { return dims[axis] == 1; });
    const auto runs = runs_of_axes(
        dims, [&](int64_t a, int64_t b) { return std::ranges::find(moved, b) - std::ranges::find(moved, a) == 1; });
    sizes = merged(dims, runs);
    for (const int64_t axis : moved) {
      const auto run = std::ranges::find(runs, axis, [](const Ints& axes) { return axes.front(); });
      if (run != runs.end()) order.push_back(run - runs.begin());
    }
  }

  Dims sizes;
  Ints order;
};

Expr transpose_merged(Expr x, const Node& node) {
  const MergedTranspose transpose(node);
  if (transpose.sizes.size() == x.fact().rank()) fail("no axes merge");
  if (transpose.sizes.size() < 2) return like_output(x, node);
  return like_output(reshaped(x, transpose.sizes).op("Transpose", {{"perm", transpose.order}}), node);
}

/// Each step brings one axis forward, which takes four: those in place, those that it passes, itself and the rest.
Expr transpose_in_steps(Expr x, const Node& node) {
  const MergedTranspose transpose(node);
  Ints now = identity_permutation(transpose.order.size());
  for (auto place = now.begin(); place != now.end(); ++place) {
    const auto axis = std::ranges::find(now, transpose.order[place - now.begin()]);
    if (axis == place) continue;
    const std::vector<Ints> parts = {{now.begin(), place}, {place, axis}, {*axis}, {axis + 1, now.end()}};
    x = reshaped(x, merged(transpose.sizes, parts)).op("Transpose", {{"perm", Ints{0, 2, 1, 3}}});
    std::rotate(place, axis, axis + 1);
  }
  return like_output(x, node);
}

Expr elementwise_merged(Expr x, const Node& node) {
  if (!is_elementwise(node)) fail("it is not elementwise");
  const Dims& dims = node.output()->fact.dims();
  std::vector<Dims> shapes;
  for (const Value* input : node.inputs()) {
    Dims& shape = shapes.emplace_back(input != nullptr ? input->fact.dims() : Dims());
    shape.insert(shape.begin(), dims.size() - shape.size(), 1);
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (shape[axis] != 1 && shape[axis] != dims[axis]) throw Unknown{};
    }
  }
  const auto runs = runs_of_axes(dims, [&](int64_t a, int64_t b) {
    return std::ranges::all_of(shapes, [&](const Dims& shape) { return (shape[a] == 1) == (shape[b] == 1); });
  });
  if (runs.size() == dims.size()) fail("no axes merge");
  std::vector<Value*> inputs(node.inputs().begin(), node.inputs().end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] != nullptr && inputs[i]->fact.rank() > 0)
      inputs[i] = reshaped(x.with(inputs[i]), merged(shapes[i], runs)).value;
  }
  const NodeInfo info{.op_type = node.op_type, .version = node.version, .attributes = node.attributes};
  return like_output(x.with(x.b->add_node(info, inputs, 1).output()), node);
}

Expr reduction_merged(Expr x, const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (reduce == nullptr || !node.op_type.starts_with("Reduce")) fail("it is no reduction");
  const Ints axes = reduce->axes(input_facts(node));
  const auto is_reduced = [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; };
  const auto runs = runs_of_axes(x.fact().dims(), [&](int64_t a, int64_t b) { return is_reduced(a) == is_reduced(b); });
  Ints reduced = identity_permutation(runs.size());
  std::erase_if(reduced, [&](int64_t run) { return !is_reduced(runs[run][0]); });
  if (runs.size() == x.fact().rank() || reduced.empty()) fail("no axes merge");
  return like_output(reshaped(x, merged(x.fact().dims(), runs)).reduce(node.op_type, reduced), node);
}

/// `[1, before, axis, after]`, without the last where it is 1.
Expr around_axis(Expr x, size_t axis) {
  const std::span<const Dim> dims = x.fact().dims();
  Dims sizes = {1, product(dims.first(axis)), dims[axis], product(dims.subspan(axis + 1))};
  if (sizes.back() == 1) sizes.pop_back();
  return reshaped(x, sizes);
}

Expr softmax_in_one_batch(Expr x, const Node& node) {
  const Softmax& op = *node.as<Softmax>();
  const size_t axis = resolve_axis(op.axis, x.fact().rank());
  if (op.through_last_axis && axis + 1 != x.fact().rank()) fail("it is over several axes");
  return like_output(around_axis(x, axis).op(node.op_type, {{"axis", int64_t{2}}}), node);
}

Expr slice_in_one_batch(Expr x, const Node& node) {
  for (const auto& [axis, start, end, step] : slice_bounds(node)) {
    Dims dims = x.fact().dims();
    const Expr part = x.with(x.b->slice(around_axis(x, axis).value, {start}, {end}, {2}, {step}));
    dims[axis] = part.fact().dim(2);
    x = reshaped(part, dims);
  }
  return x;
}

Expr tile_by_concat(Expr x, const Node& node) {
  constexpr int64_t kMaxParts = 64;
  const Ints repeats = node.input(1)->fact.ints();
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    if (repeats[axis] < 1 || repeats[axis] > kMaxParts) fail("it would have no parts, or too many");
    x = x.with(x.b->concat(std::vector<Value*>(repeats[axis], x.value), axis));
  }
  return x;
}

Expr trilu_by_mask(Expr x, const Node& node) {
  const Shape shape = {x.fact().dim(-2).value(), x.fact().dim(-1).value()};
  Value* everywhere = x.b->constant(Tensor::scalar(DType::kBool, 1).broadcast_to(shape));
  return x.with(x.b->add("Trilu", {everywhere, node.input(1)}, node.attributes)).choose(x, x.number(0));
}

/// The indexed axes become one.
Expr gather_nd_by_gather(Expr x, const Node& node) {
  if (node.attributes.integer("batch_dims", 0) != 0) fail("it has batch axes");
  const Expr indices = x.with(node.input(1)).as(DType::kI64);
  const std::span<const Dim> dims = x.fact().dims();
  const Shape indexed = to_shape(dims.first(indices.fact().dim(-1).value()));
  Dims flat(dims.begin() + std::ssize(indexed), dims.end());
  flat.insert(flat.begin(), element_count(indexed));
  const Expr from_start = indices.op("Less", indices.number(0)).choose(indices + x.with(x.b->ints(indexed)), indices);
  const Expr offsets = (from_start * x.with(x.b->ints(dense_strides(indexed)))).reduce("ReduceSum", {-1}, false);
  return reshaped(x, flat).op("Gather", offsets);
}

Expr part_of_shape(Expr x, const Node& node) {
  return x.with(x.b->slice(x.op("Shape").value, {node.attributes.integer("start", 0)},
                           {node.attributes.integer("end", INT64_MAX)}, {0}));
}

Expr cast_like(Expr x, const Node& node) {
  Attributes attributes = node.attributes;
  attributes.set("to", static_cast<int64_t>(node.output()->fact.dtype));
  return x.op("Cast", std::move(attributes));
}

}  // namespace

void add_layout_formulas(Formulas& formulas) {
  formulas.insert(formulas.end(),
                  {{"lower-transpose-rank",
                    "Merges a Transpose's axes, or takes it in steps of rank 4",
                    {"Transpose"},
                    of_first_input(transpose_merged),
                    true},
                   {"lower-transpose-rank", "", {"Transpose"}, of_first_input(transpose_in_steps), true},
                   {"lower-rank",
                    "Merges the axes of an elementwise operator or a reduction",
                    {},
                    of_first_input(elementwise_merged),
                    true},
                   {"lower-rank", "", {}, of_first_input(reduction_merged), true},
                   {"lower-batch",
                    "Gives a softmax or a Slice a batch of 1, and a rank of at most 4",
                    {"Softmax", "LogSoftmax", "Hardmax"},
                    of_first_input(softmax_in_one_batch),
                    true},
                   {"lower-batch", "", {"Slice"}, of_first_input(slice_in_one_batch), true},
                   {"lower-movement",
                    "Rewrites Tile, Trilu, GatherND, CastLike and a part of a Shape",
                    {"Tile"},
                    of_first_input(tile_by_concat)},
                   {"lower-movement", "", {"Trilu"}, of_first_input(trilu_by_mask)},
                   {"lower-movement", "", {"GatherND"}, of_first_input(gather_nd_by_gather)},
                   {"lower-movement", "", {"CastLike"}, of_first_input(cast_like)},
                   {"lower-movement", "", {"Shape"}, of_first_input(part_of_shape)}});
}

}  // namespace strop
