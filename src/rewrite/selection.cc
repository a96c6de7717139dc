#include "rewrite/selection.h"

#include "ops/infer.h"
#include "ops/movement.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

std::optional<Selection> sliced(const Node& node) {
  Value* x = node.input(0);
  const std::vector<Slice::Range> ranges = node.as<Slice>()->ranges(input_facts(node));
  std::optional<Selection> found;
  for (int64_t axis = 0; axis < std::ssize(ranges); ++axis) {
    const auto& [start, count, step] = ranges[axis];
    if (count == x->fact.dim(axis) && step == 1) continue;
    if (found || !x->fact.dim(axis).is_constant() || !start.is_constant() || !count.is_constant()) return std::nullopt;
    found = {x, axis, start.value(), count.value(), step};
  }
  return found;
}

std::optional<Selection> gathered(const Node& node) {
  Value* x = node.input(0);
  const Tensor& indices = node.input(1)->fact.value;
  const auto axis = static_cast<int64_t>(resolve_axis(node.as<Gather>()->axis, x->fact.rank()));
  if (!indices || indices.rank() > 1 || indices.size() == 0 || !x->fact.dim(axis).is_constant()) return std::nullopt;
  Ints positions = indices.to_ints();
  for (size_t i = 0; i < positions.size(); ++i) {
    positions[i] = resolve_index(positions[i], x->fact.dim(axis).value());
    if (i > 0 && positions[i] != positions[i - 1] + 1) return std::nullopt;
  }
  return Selection{x, axis, positions[0], indices.size(), 1, indices.rank() == 0};
}

std::optional<Selection> split_off(const Node& node, size_t index) {
  Value* x = node.input(0);
  const auto axis = static_cast<int64_t>(resolve_axis(node.as<Split>()->axis, x->fact.rank()));
  if (!x->fact.dim(axis).is_constant()) return std::nullopt;
  Selection selection{x, axis, 0, 0};
  for (const Value* part : node.outputs().first(index + 1)) {
    if (part == nullptr || !part->fact.shape || !part->fact.dim(axis).is_constant()) return std::nullopt;
    selection.start += selection.count;
    selection.count = part->fact.dim(axis).value();
  }
  return selection;
}

}  // namespace

std::vector<SliceBounds> slice_bounds(const Node& slice) {
  const auto list = [&](const char* name, size_t index) {
    if (slice.version < 10) return slice.attributes.integers(name);
    return slice.input(index) != nullptr ? slice.input(index)->fact.ints() : Ints();
  };
  const Ints starts = list("starts", 1);
  const Ints ends = list("ends", 2);
  Ints axes = list("axes", 3);
  Ints steps = list("steps", 4);
  if (axes.empty()) axes = identity_permutation(starts.size());
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size()) {
    fail("the Slice's lists differ in length");
  }
  std::vector<SliceBounds> bounds;
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t axis =
        axes[i] < 0 ? static_cast<int64_t>(resolve_axis(axes[i], slice.input(0)->fact.rank())) : axes[i];
    bounds.push_back({axis, starts[i], ends[i], steps[i]});
  }
  return bounds;
}

std::optional<Selection> selection_of(const Value* value) {
  const Node* node = value != nullptr ? value->producer() : nullptr;
  if (node == nullptr || !node->op || !value->fact.shape || !is_one_of(*node, {"Slice", "Gather", "Split"}) ||
      !node->input(0)->fact.shape) {
    return std::nullopt;
  }
  return node->is("Slice") ? sliced(*node) : node->is("Gather") ? gathered(*node) : split_off(*node, value->index());
}

}  // namespace strop
