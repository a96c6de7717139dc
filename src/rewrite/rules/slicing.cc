// Chains of Slice, Gather and Concat.

#include <algorithm>

#include "ops/infer.h"
#include "ops/movement.h"
#include "rewrite/grid.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"
#include "rewrite/selection.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

/// Gather copies block by block, and ONNX Runtime's is slower than its Slice where the blocks are short.
bool gathers_quickly(const Fact& x, int64_t axis) {
  constexpr int64_t kShortestBlock = 16;
  constexpr int64_t kSmallTensor = 256;
  const Dim block = product(std::span(x.dims()).subspan(axis + 1));
  return !block.is_constant() || block.value() >= kShortestBlock || x.size().upper_bound() <= kSmallTensor;
}

Value* build_slice(Patch& p, Value* x, const std::vector<SliceBounds>& all) {
  Ints starts, ends, axes, steps;
  for (const SliceBounds& bounds : all) {
    starts.push_back(bounds.start);
    ends.push_back(bounds.end);
    axes.push_back(bounds.axis);
    steps.push_back(bounds.step);
  }
  const bool has_steps = std::ranges::any_of(steps, [](int64_t step) { return step != 1; });
  return p.slice(x, starts, ends, axes, has_steps ? steps : Ints());
}

Rule merge_slices() {
  Var x;
  const Pattern inner = whole("Slice", {x}).shared();
  return Rule("merge-slices", Level::kExtended, "Merges two Slices in a row")
      .match(whole("Slice", {inner}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        std::vector<SliceBounds> all = slice_bounds(m.node(inner));
        for (const SliceBounds& second : slice_bounds(m.root())) {
          const auto first = std::ranges::find(all, second.axis, &SliceBounds::axis);
          if (first == all.end()) {
            all.push_back(second);
            continue;
          }
          const Slice::Range a = m.op<Slice>(inner).ranges(input_facts(m.node(inner))).at(second.axis);
          const Slice::Range b = m.root().as<Slice>()->ranges(input_facts(m.root())).at(second.axis);
          if (!m.fact(x).dim(second.axis).is_constant() || a.step < 0 || b.step < 0) {
            return p.refuse("both cut one axis, backwards or of unknown size");
          }
          const int64_t start = (a.start + b.start * a.step).value();
          const int64_t step = checked_mul(a.step, b.step);
          *first = {second.axis, start, (b.count * step + start).value(), step};
        }
        return build_slice(p, m[x], all);
      });
}

size_t axis_of(const Node& concat) { return resolve_axis(concat.as<Concat>()->axis, concat.output()->fact.rank()); }

Rule merge_concats() {
  return Rule("merge-concats", Level::kExtended, "Merges a Concat into the next one along the same axis")
      .match(whole("Concat"))
      .replace([](const Match& m, Patch& p) -> Value* {
        // A long chain is then merged in pieces, so that the time stays linear.
        constexpr size_t kMostParts = 256;
        std::vector<Value*> parts;
        bool merges = false;
        for (Value* part : m.root().inputs()) {
          const Node* inner = private_producer(part);
          if (inner != nullptr && inner->is("Concat") && part->uses().size() == 1 &&
              inner->inputs().size() < kMostParts && axis_of(*inner) == axis_of(m.root())) {
            parts.insert(parts.end(), inner->inputs().begin(), inner->inputs().end());
            merges = true;
          } else {
            parts.push_back(part);
          }
        }
        return merges ? p.copy(m.root(), parts).output() : nullptr;
      });
}

Rule pick_from_concat() {
  const Pattern joined = whole("Concat").shared();
  return Rule("pick-from-concat", Level::kExtended, "Reads a part of a Concat directly, where that is what is cut out")
      .match(whole({"Slice", "Gather", "Split"}, {joined}))
      .only_if_it_saves(1)
      .rewrite([=](const Match& m, Patch& p) {
        for (Value* output : m.root().outputs()) {
          const std::optional<Selection> taken = selection_of(output);
          if (!taken || taken->step != 1 || taken->axis != static_cast<int64_t>(axis_of(m.node(joined)))) return;
          Dim start = 0;
          for (Value* part : m.node(joined).inputs()) {
            if (start == taken->start && part->fact.dim(taken->axis) == taken->count) {
              p.replace(output, taken->drops_axis ? p.squeeze(part, {taken->axis}) : part);
              break;
            }
            start = start + part->fact.dim(taken->axis);
          }
        }
      });
}

/// This is how exporters spell a roll, among other things.
Rule join_selections() {
  return Rule("join-selections", Level::kExtended, "Turns a Concat of pieces of one tensor into one Slice or Gather")
      .match(whole("Concat"))
      .only_if_it_saves(1)
      .replace([](const Match& m, Patch& p) -> Value* {
        constexpr int64_t kMostIndices = 4096;
        const std::optional<Selection> first = selection_of(m.root().input(0));
        if (!first || first->axis != static_cast<int64_t>(axis_of(m.root()))) return nullptr;
        const int64_t count = m.root().output()->fact.dim(first->axis).value();
        std::vector<Selection> pieces;
        bool is_one_run = true;
        for (const Value* part : m.root().inputs()) {
          const std::optional<Selection> piece = selection_of(part);
          if (!piece || piece->from != first->from || piece->axis != first->axis || piece->drops_axis) return nullptr;
          is_one_run &=
              piece->step == 1 && (pieces.empty() || piece->start == pieces.back().start + pieces.back().count);
          pieces.push_back(*piece);
          p.rely_on(*part->producer());
        }
        if (is_one_run && first->from->fact.dim(first->axis) == count) return first->from;
        if (is_one_run) return p.slice(first->from, {first->start}, {first->start + count}, {first->axis});
        if (!p.is_for_file() || count > kMostIndices || !gathers_quickly(first->from->fact, first->axis))
          return nullptr;
        Ints indices;
        for (const Selection& piece : pieces) {
          for (int64_t i = 0; i < piece.count; ++i) indices.push_back(piece.start + i * piece.step);
        }
        return p.add("Gather", {first->from, p.ints(indices)}, {{"axis", first->axis}});
      });
}

Rule gather_to_reshape() {
  Var x;
  Scalar index;
  return Rule("gather-to-reshape", Level::kExtended, "Turns a Gather of the one position of an axis into a reshape")
      .match(op("Gather", {x, index}).knowing({"axis"}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (m.fact(x).dim(m.root().as<Gather>()->axis) != 1 || (m.number(index) != 0 && m.number(index) != -1))
          return nullptr;
        return reshape_in_one_node(p, m[x], m.root().output()->fact.dims());
      });
}

/// Gather's result has the shape of its indices in the place of the axis.
Rule reshape_into_gather() {
  Var x;
  const Pattern piece = whole({"Gather", "Slice"}, {x});
  return Rule("reshape-into-gather", Level::kExtended,
              "Merges a Squeeze or Unsqueeze of a single position into a Gather")
      .match(whole(kReshapingTypes, {piece}))
      .only_for(Consumer::kFile)
      .replace([=](const Match& m, Patch& p) -> Value* {
        const std::optional<Selection> taken = selection_of(m[piece]);
        if (!taken || taken->count != 1) return nullptr;
        if (m.node(piece).is("Slice") && !gathers_quickly(m.fact(x), taken->axis)) return nullptr;
        const Dims& wanted = m.root().output()->fact.dims();
        if (wanted.size() + 1 < m.fact(x).rank()) return nullptr;
        const Shape ones(wanted.size() + 1 - m.fact(x).rank(), 1);
        Value* index = p.constant(Tensor::vector(Ints{taken->start}).reshaped(ones));
        Value* result = p.add("Gather", {m[x], index}, {{"axis", taken->axis}});
        return result->fact.dims() == wanted ? result : nullptr;
      });
}

/// The distance between the positions, if they rise evenly.
std::optional<int64_t> common_step(const Ints& positions) {
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  const auto is_uneven = [&](int64_t a, int64_t b) { return b - a != step; };
  if (step <= 0 || std::ranges::adjacent_find(positions, is_uneven) != positions.end()) return std::nullopt;
  return step;
}

Rule precompute_grid() {
  Var x;
  Const grid;
  return Rule("precompute-grid", Level::kExtended,
              "Turns a GridSample whose constant grid picks whole rows and columns into a Slice or Gather")
      .match(whole("GridSample", {x, grid}))
      .require("x is a float", [=](const Match& m) { return is_float(m.fact(x).dtype); })
      .only_if_it_saves(0)
      .replace([=](const Match& m, Patch& p) -> Value* {
        const std::vector<Ints> picked = picked_pixels(m.root());
        if (picked.empty()) return p.refuse("the grid does not pick whole rows and columns");
        Value* y = m[x];
        Ints starts, ends, axes, steps;
        for (int64_t axis = 2; const Ints& positions : picked) {
          if (const std::optional<int64_t> step = common_step(positions); !step) {
            if (!gathers_quickly(m.fact(x), axis)) return p.refuse("a Gather of such short blocks is slow");
            if (!p.can_afford(stored_bytes(DType::kI64, std::ssize(positions)), m.root().inputs().last(1))) {
              return p.refuse("the indices are past the growth budget");
            }
            y = p.add("Gather", {y, p.ints(positions)}, {{"axis", axis}});
          } else if (m.fact(x).dim(axis) != std::ssize(positions)) {
            starts.push_back(positions.front());
            ends.push_back(positions.back() + 1);
            axes.push_back(axis);
            steps.push_back(*step);
          }
          ++axis;
        }
        return axes.empty() ? y : p.slice(y, starts, ends, axes, steps);
      });
}

}  // namespace

void add_slicing(Rules& rules) {
  rules.insert(rules.end(), {merge_slices(), merge_concats(), pick_from_concat(), join_selections(),
                             gather_to_reshape(), reshape_into_gather(), precompute_grid()});
}

}  // namespace strop
