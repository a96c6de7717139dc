// Operators that keep the elements in order and change only the shape.

#include <algorithm>

#include "ops/movement.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

void keep_type(const Fact& x, Fact& y) {
  require_tensor(x);
  y.dtype = x.dtype;
}

void keep_elements(const Fact& x, Fact& y) {
  if (x.has_elements()) y.symbolic = x.elements();
}

struct Identity : Reshaping {
  explicit Identity(const Node& /*node*/) {}

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = in[0].type();
    keep_elements(in[0], out[0]);
  }

  void reference(const Call& call) const override { call.out[0] = call.in[0]; }
};

struct Reshape : Reshaping {
  explicit Reshape(const Node& node) : allow_zero(node.attributes.flag("allowzero")) { sizing_inputs = inputs_at(1); }

  void infer(Facts in, std::span<Fact> out) const override {
    const Fact& x = in[0];
    keep_type(x, out[0]);
    Dims dims = list_elements(in[1], "the shape");
    std::optional<size_t> rest;
    // Axes that are copied cancel exactly, however they are spelled.
    Dims uncopied = x.shape.value_or(Dims());
    Dim stated = 1;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (dims[i] == -1) {
        if (rest) fail("the shape has more than one -1");
        rest = i;
      } else if (dims[i] == 0 && !allow_zero) {
        if (x.shape && i >= x.rank()) fail("the shape copies axis {} of {}", i, describe(x));
        dims[i] = x.shape ? x.dims()[i] : Dim::unknown();
        if (x.shape) uncopied[i] = 1;
      } else {
        dims[i] = !dims[i].is_constant() && dims[i].upper_bound() <= 0 ? Dim::unknown() : as_size(dims[i]);
        stated = stated * dims[i];
      }
    }
    if (rest) {
      if (stated == 0) fail("the shape has both a size of 0 and a -1");
      dims[*rest] = x.shape ? floor_div(product(uncopied), stated) : Dim::unknown();
    }
    if (x.shape && !may_equal(product(dims), x.size())) {
      fail("cannot reshape {} to {}", describe(x), to_string(in[1].elements()));
    }
    out[0].shape = std::move(dims);
    keep_elements(x, out[0]);
  }

  bool allow_zero;
};

struct Flatten : Reshaping {
  explicit Flatten(const Node& node) : axis(node.attributes.integer("axis", 1)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    keep_type(in[0], out[0]);
    out[0].shape = unknown_dims(2);
    const std::span<const Dim> dims = in[0].dims();
    const size_t split = axis == std::ssize(dims) ? dims.size() : resolve_axis(axis, dims.size());
    out[0].shape = Dims{product(dims.first(split)), product(dims.subspan(split))};
    keep_elements(in[0], out[0]);
  }

  int64_t axis;
};

/// The axes are an attribute before opset 13, and an input from then on.
struct ReshapingWithAxes : Reshaping {
  explicit ReshapingWithAxes(const Node& node)
      : from_attribute(node.version < 13), attribute(node.attributes.integers("axes")) {
    sizing_inputs = inputs_at(1);
  }

  Dims listed_axes(Facts in) const {
    if (from_attribute) return to_dims(attribute);
    return in.has(1) ? list_elements(in[1], "the axes") : Dims();
  }

  bool from_attribute;
  Ints attribute;
};

struct Squeeze : ReshapingWithAxes {
  using ReshapingWithAxes::ReshapingWithAxes;

  void infer(Facts in, std::span<Fact> out) const override {
    keep_type(in[0], out[0]);
    const Dims listed = listed_axes(in);
    const Dims& dims = in[0].dims();
    if (listed.size() > dims.size()) fail("cannot remove {} axes from {}", listed.size(), describe(in[0]));
    if (!listed.empty()) out[0].shape = unknown_dims(dims.size() - listed.size());
    const Ints axes = resolve_distinct_axes(to_shape(listed), dims.size());
    Dims kept;
    for (int64_t i = 0; i < std::ssize(dims); ++i) {
      const bool may_be_one = may_equal(dims[i], 1);
      const bool removed = axes.empty() ? may_be_one && dims[i].value() == 1 : std::ranges::count(axes, i) > 0;
      if (removed && !may_be_one) fail("axis {} of {} does not have size 1", i, describe(in[0]));
      if (!removed) kept.push_back(dims[i]);
    }
    out[0].shape = std::move(kept);
    keep_elements(in[0], out[0]);
  }
};

struct Unsqueeze : ReshapingWithAxes {
  using ReshapingWithAxes::ReshapingWithAxes;

  void infer(Facts in, std::span<Fact> out) const override {
    keep_type(in[0], out[0]);
    if (!from_attribute && !in.has(1)) fail("the axes are required");
    const Dims listed = listed_axes(in);
    Dims dims = in[0].dims();
    const size_t rank = dims.size() + listed.size();
    out[0].shape = unknown_dims(rank);
    Ints axes = resolve_distinct_axes(to_shape(listed), rank);
    std::ranges::sort(axes);
    for (const int64_t axis : axes) dims.insert(dims.begin() + axis, 1);
    out[0].shape = std::move(dims);
    keep_elements(in[0], out[0]);
  }
};

}  // namespace

void Reshaping::reference(const Call& call) const { call.out[0] = call.in[0].reshaped(call.out[0].shape()); }

void register_reshaping(Registry& registry) {
  registry.add<Identity>("Identity");
  registry.add<Reshape>("Reshape");
  registry.add<Flatten>("Flatten");
  registry.add<Squeeze>("Squeeze");
  registry.add<Unsqueeze>("Unsqueeze");
}

}  // namespace strop
