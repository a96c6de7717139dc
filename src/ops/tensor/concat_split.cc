#include "ops/movement.h"
#include "ops/tensor/shared.h"

namespace strop {

Concat::Concat(const Node& node) : axis(node.attributes.get<int64_t>("axis")) {}

void Concat::infer(Facts in, std::span<Fact> out) const {
  Fact& y = out[0];
  y.dtype = in[0].dtype;
  for (size_t i = 0; i < in.size(); ++i) {
    require_tensor(in[i]);
    require_same_dtype(in[i], y);
    if (y.dtype == DType::kUndefined) y.dtype = in[i].dtype;
  }
  Dim total = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    total = total + (in[i].shape ? in[i].dim(axis) : Dim::unknown());
    if (!in[i].shape) continue;
    if (!y.shape) y.shape = in[i].shape;
    require_rank(in[i], y.rank(), "each part");
    const size_t along = resolve_axis(axis, y.rank());
    for (size_t d = 0; d < y.rank(); ++d) {
      if (d != along) (*y.shape)[d] = common_size(y.dims()[d], in[i].dims()[d], "the parts' other sizes");
    }
  }
  const size_t along = resolve_axis(axis, y.rank());
  (*y.shape)[along] = total;
  trace_elements(*this, in, in.size(), out);
}

void Concat::reference(const Call& call) const {
  const size_t along = resolve_axis(axis, call.out[0].rank());
  int64_t start = 0;
  for (size_t i = 0; i < call.in.size(); ++i) {
    const int64_t count = call.in[i].shape()[along];
    copy_along(along, call.in[i], 0, call.out[0], start, count);
    start += count;
  }
}

Split::Split(const Node& node)
    : axis(node.attributes.integer("axis", 0)),
      sizes_(node.attributes.integers("split")),
      last_may_be_smaller_(node.version >= 18) {
  sizing_inputs = inputs_at(1);
  const int64_t parts = std::ssize(node.outputs());
  const int64_t stated = node.attributes.integer("num_outputs", parts);
  if (stated != parts) fail("num_outputs is {}, but the node has {} outputs", stated, parts);
}

void Split::infer(Facts in, std::span<Fact> out) const {
  const Fact& x = in[0];
  require_tensor(x);
  for (Fact& part : out) part.dtype = x.dtype;
  const size_t along = resolve_axis(axis, x.rank());
  const Dim& length = x.dims()[along];
  const int64_t parts = std::ssize(out);

  Dims sizes = to_dims(sizes_);
  if (in.has(1)) {
    require_integer(in[1]);
    if (!in[1].shape || in[1].size() != 0) {
      require_shape(in[1], {parts}, "the list of sizes");
      sizes = in[1].is_constant() || in[1].symbolic ? in[1].elements() : unknown_dims(parts);
    }
  }
  if (sizes.empty()) {
    sizes.assign(parts, last_may_be_smaller_ ? ceil_div(length, Dim(parts)) : floor_div(length, parts));
    if (last_may_be_smaller_) sizes.back() = length - sizes[0] * (parts - 1);
  }
  if (sizes.size() != out.size()) fail("{} sizes do not fit {} outputs", sizes.size(), parts);

  Dim total = 0;
  for (size_t i = 0; i < out.size(); ++i) {
    out[i].shape = x.shape;
    total = total + ((*out[i].shape)[along] = as_size(sizes[i]));
  }
  if (!may_equal(total, length)) fail("the sizes {} do not add up to {}", to_string(sizes), to_string(length));
  trace_elements(*this, in, 1, out);
}

void Split::reference(const Call& call) const {
  const size_t along = resolve_axis(axis, call.in[0].rank());
  int64_t start = 0;
  for (Tensor& part : call.out) {
    copy_along(along, call.in[0], start, part, 0, part.shape()[along]);
    start += part.shape()[along];
  }
}

}  // namespace strop
