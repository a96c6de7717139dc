// Operators that reorder or mask the elements of a tensor in a fixed pattern.

#include <algorithm>

#include "ops/composite.h"
#include "ops/indexing.h"
#include "ops/patterns.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// DepthToSpace and SpaceToDepth: split three axes by the block, transpose, and merge them again.
struct BlockShuffle : Composite {
  BlockShuffle(const Node& node, bool depth_to_space)
      : to_space(depth_to_space),
        channels_first(node.attributes.choice("mode", {"DCR", "CRD"}) == 1),
        block(node.attributes.get<int64_t>("blocksize")) {
    if (block < 1) fail("the block size must be positive, but is {}", block);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* x = in[0];
    require_rank(x->fact, 4, "the input");
    const int64_t area = checked_mul(block, block);
    // The size of an axis times a fraction, as a vector of one element.
    const auto size = [&](int64_t axis, int64_t times, int64_t over) {
      const Dim& dim = x->fact.dim(axis);
      if (dim.is_constant()) {
        if (dim.value() % over != 0) fail("axis {} of {} is not a multiple of {}", axis, describe(x->fact), over);
        return b.ints({checked_mul(dim.value() / over, times)});
      }
      Value* scaled = b.size_of_axis(x, axis);
      if (times != 1) scaled = b.add("Mul", {scaled, b.ints({times})});
      return over != 1 ? b.add("Div", {scaled, b.ints({over})}) : scaled;
    };
    const auto reshape = [&](Value* value, const std::vector<Value*>& sizes) {
      return b.add("Reshape", {value, b.concat(sizes, 0)}, {{"allowzero", int64_t{1}}});
    };

    Value* n = size(0, 1, 1);
    Value* side = b.ints({block});
    if (to_space) {
      Value* c = size(1, 1, area);
      Value* h = size(2, 1, 1);
      Value* w = size(3, 1, 1);
      Value* blocks = channels_first ? b.transpose(reshape(x, {n, c, side, side, h, w}), {0, 1, 4, 2, 5, 3})
                                     : b.transpose(reshape(x, {n, side, side, c, h, w}), {0, 3, 4, 1, 5, 2});
      return {reshape(blocks, {n, c, size(2, block, 1), size(3, block, 1)})};
    }
    Value* h = size(2, 1, block);
    Value* w = size(3, 1, block);
    Value* blocks = b.transpose(reshape(x, {n, size(1, 1, 1), h, side, w, side}),
                                channels_first ? Ints{0, 1, 3, 5, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
    return {reshape(blocks, {n, size(1, area, 1), h, w})};
  }

  bool to_space;
  bool channels_first;
  int64_t block;
};

}  // namespace

Trilu::Trilu(const Node& node) : upper(node.attributes.flag("upper", true)) {}

void Trilu::infer(Facts in, std::span<Fact> out) const {
  if (in.has(1)) {
    require_integer(in[1]);
    require_one_element(in[1], "k");
  }
  out[0] = in[0].type();
  if (in[0].rank() < 2) fail("the input must hold matrices, but is {}", describe(in[0]));
}

void Trilu::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const int64_t rows = x.dim(-2);
  const int64_t columns = x.dim(-1);
  const int64_t diagonal = std::clamp<int64_t>(call.in.has(1) ? call.in[1].to_int() : 0, -rows, columns);
  fill_with(Tensor::zeros(x.dtype(), {}), call.out[0]);
  for (int64_t row = 0; row < x.size() / columns; ++row) {
    const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns);
    const int64_t offset = row * columns + (upper ? edge : 0);
    copy_run(x, offset, call.out[0], offset, upper ? columns - edge : edge);
  }
}

ReverseSequence::ReverseSequence(const Node& node) : batch_axis(node.attributes.integer("batch_axis", 1)) {
  if ((batch_axis != 0 && batch_axis != 1) || node.attributes.integer("time_axis", 0) != 1 - batch_axis) {
    fail("one of batch_axis and time_axis must be 0, and the other 1");
  }
}

void ReverseSequence::infer(Facts in, std::span<Fact> out) const {
  require_indices(in[1]);
  out[0] = in[0].type();
  if (in[0].rank() < 2) fail("the input needs a batch and a time axis, but is {}", describe(in[0]));
  require_shape(in[1], {in[0].dim(batch_axis)}, "the lengths");
}

void ReverseSequence::check_length(int64_t length, int64_t steps) {
  if (length < 0 || length > steps) fail("the length {} is out of range for {} steps", length, steps);
}

void ReverseSequence::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  const Ints strides = dense_strides(x.shape());
  const int64_t steps = x.dim(1 - batch_axis);
  const Ints lengths = call.in[1].to_ints();
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    const int64_t length = lengths[sample];
    check_length(length, steps);
    const auto offset = [&](int64_t step) { return sample * strides[batch_axis] + step * strides[1 - batch_axis]; };
    for (int64_t t = 0; t < steps; ++t) {
      copy_run(x, offset(t < length ? length - 1 - t : t), call.out[0], offset(t), strides[1]);
    }
  }
}

void register_rearranging(Registry& registry) {
  registry.add<BlockShuffle, true>("DepthToSpace");
  registry.add<BlockShuffle, false>("SpaceToDepth");
  registry.add<ReverseSequence>("ReverseSequence", 10);
  registry.add<Trilu>("Trilu", 14);
}

}  // namespace strop
