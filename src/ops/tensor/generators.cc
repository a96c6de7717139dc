// Operators that make a tensor from attributes, shapes or a few scalars.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "ops/patterns.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

Tensor constant_from(const Attributes& attributes) {
  for (const char* name : {"value", "sparse_value"}) {
    if (attributes.has(name)) return attributes.get<Tensor>(name);
  }
  if (attributes.has("value_int")) return Tensor::vector(Ints{attributes.get<int64_t>("value_int")}).reshaped({});
  if (attributes.has("value_ints")) return Tensor::vector(attributes.integers("value_ints"));
  if (attributes.has("value_float")) return Tensor::scalar(DType::kF32, attributes.get<float>("value_float"));
  if (attributes.has("value_floats")) {
    const std::vector<float> values = attributes.numbers("value_floats");
    return Tensor::borrow(DType::kF32, {std::ssize(values)}, values.data(), nullptr).owned();
  }
  if (attributes.has("value_string")) return Tensor::from_strings({}, {attributes.get<std::string>("value_string")});
  if (!attributes.has("value_strings")) fail("it has no value");
  const std::vector<std::string> values = attributes.texts("value_strings");
  return Tensor::from_strings({std::ssize(values)}, values);
}

struct Constant : Operator {
  explicit Constant(const Node& node) : value(constant_from(node.attributes)) { reads_only_shapes = true; }
  void infer(Facts /*in*/, std::span<Fact> out) const override { out[0] = Fact::of(value); }
  void reference(const Call& call) const override { call.out[0] = value; }

  /// May be a view of the model's file.
  Tensor value;
};

struct ShapeOf : Operator {
  explicit ShapeOf(const Node& node)
      : start(node.attributes.integer("start", 0)), end(node.attributes.integer("end", INT64_MAX)) {
    reads_only_shapes = true;
  }

  Dims selected(const Dims& dims) const {
    const int64_t rank = std::ssize(dims);
    const auto position = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
    return {dims.begin() + position(start), dims.begin() + std::max(position(start), position(end))};
  }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = Fact(DType::kI64, unknown_dims(1));
    out[0].symbolic = selected(in[0].dims());
    out[0].shape = Dims{std::ssize(*out[0].symbolic)};
  }

  void reference(const Call& call) const override {
    call.out[0].assign(to_shape(selected(to_dims(call.in[0].shape()))));
  }

  int64_t start;
  int64_t end;
};

struct Size : Operator {
  explicit Size(const Node& /*node*/) { reads_only_shapes = true; }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0] = Fact(DType::kI64, {});
    out[0].symbolic = Dims{in[0].size()};
  }

  void reference(const Call& call) const override { call.out[0].assign(Ints{call.in[0].size()}); }
};

}  // namespace

ConstantOfShape::ConstantOfShape(const Node& node)
    : value(node.attributes.has("value") ? node.attributes.get<Tensor>("value") : Tensor::scalar(DType::kF32, 0)) {
  if (value.size() != 1) fail("the value must have one element, but is {}", describe(value));
  value = value.clone();
  sizing_inputs = inputs_at(0);
}

void ConstantOfShape::infer(Facts in, std::span<Fact> out) const {
  out[0].dtype = value.dtype();
  Dims dims = list_elements(in[0], "the shape");
  for (Dim& size : dims) size = as_size(size);
  out[0].shape = dims;
  const int64_t count = element_count(to_shape(dims));
  if (count <= kMaxSymbolicElements && Fact::of(value).has_elements()) out[0].symbolic = Dims(count, value.to_int());
}

void ConstantOfShape::reference(const Call& call) const { fill_with(value, call.out[0]); }

NumberRange::NumberRange(const Node& /*node*/) { sizing_inputs = inputs_at(0, 1, 2); }

void NumberRange::infer(Facts in, std::span<Fact> out) const {
  for (size_t i = 0; i < 3; ++i) {
    require_numeric(in[i]);
    require_same_dtype(in[i], in[0]);
    require_one_element(in[i], "each input");
  }
  out[0] = Fact(in[0].dtype, unknown_dims(1));
  if (is_float(in[0].dtype)) {
    out[0].shape =
        Dims{float_count(in[0].constant().to_double(), in[1].constant().to_double(), in[2].constant().to_double())};
    return;
  }
  if (in[0].dtype == DType::kUndefined) return;
  require_integer(in[0]);
  const Dim start = in[0].elements()[0];
  const Dim limit = in[1].elements()[0];
  const int64_t delta = in[2].elements()[0].value();
  if (delta == 0) fail("the step is 0");
  const Dim count = max(delta > 0 ? ceil_div(limit - start, Dim(delta)) : ceil_div(start - limit, 0 - Dim(delta)), 0);
  out[0].shape = Dims{count};
  if (count.value() > kMaxSymbolicElements) return;
  Dims elements;
  for (int64_t i = 0; i < count.value(); ++i) elements.push_back(start + Dim(i) * delta);
  out[0].symbolic = std::move(elements);
}

int64_t NumberRange::float_count(double start, double limit, double delta) {
  const double count = std::ceil((limit - start) / delta);
  if (delta == 0 || !(count < 0x1p58)) fail("the range from {} to {} by {} has no end", start, limit, delta);
  return static_cast<int64_t>(std::max(count, 0.0));
}

template <typename Wide>
void NumberRange::count_up(Wide start, Wide delta, Tensor& y) {
  for (int64_t i = 0; i < y.size(); ++i) {
    const Wide value = start + static_cast<Wide>(i) * delta;
    narrow(&value, 1, y.dtype(), y.mutable_bytes() + i * size_of(y.dtype()));
  }
}

void NumberRange::reference(const Call& call) const {
  if (is_float(call.in[0].dtype())) {
    count_up(call.in[0].to_double(), call.in[2].to_double(), call.out[0]);
  } else {
    count_up(call.in[0].to_int(), call.in[2].to_int(), call.out[0]);
  }
}

EyeLike::EyeLike(const Node& node) : diagonal(node.attributes.integer("k", 0)) {
  if (node.attributes.has("dtype")) dtype = dtype_from_onnx(node.attributes.get<int64_t>("dtype"));
}

void EyeLike::infer(Facts in, std::span<Fact> out) const {
  out[0] = Fact(dtype != DType::kUndefined ? dtype : in[0].dtype, unknown_dims(2));
  require_numeric(out[0]);
  require_rank(in[0], 2, "the input");
  out[0].shape = in[0].shape;
}

void EyeLike::reference(const Call& call) const {
  Tensor& y = call.out[0];
  fill_with(Tensor::scalar(y.dtype(), 0), y);
  const Tensor one = Tensor::scalar(y.dtype(), 1);
  const int64_t columns = y.dim(1);
  for (int64_t row = 0; row < y.dim(0); ++row) {
    if (diagonal >= -row && diagonal < columns - row) copy_run(one, 0, y, row * columns + row + diagonal, 1);
  }
}

OneHot::OneHot(const Node& node) : axis(node.attributes.integer("axis", -1)) { sizing_inputs = inputs_at(1); }

void OneHot::infer(Facts in, std::span<Fact> out) const {
  require_numeric(in[0]);
  require_numeric(in[1]);
  require_one_element(in[1], "the depth");
  require_shape(in[2], {2}, "the values");
  out[0].dtype = in[2].dtype;
  const Dim depth = in[1].is_constant() || in[1].symbolic ? as_size(in[1].elements()[0]) : Dim::unknown();
  Dims dims = in[0].dims();
  dims.insert(dims.begin() + resolve_axis(axis, dims.size() + 1), depth);
  out[0].shape = std::move(dims);
}

void OneHot::reference(const Call& call) const {
  Tensor& y = call.out[0];
  fill_with(call.in[2], y);
  const auto [outer, depth, inner] = AxisSplit(y.shape(), resolve_axis(axis, y.rank()));
  const Ints indices = call.in[0].to_ints();
  for (int64_t i = 0; i < outer * inner; ++i) {
    const int64_t hot = indices[i] < 0 ? indices[i] + depth : indices[i];
    if (hot >= 0 && hot < depth) copy_run(call.in[2], 1, y, (i / inner * depth + hot) * inner + i % inner, 1);
  }
}

void register_generators(Registry& registry) {
  registry.add<Constant>("Constant");
  registry.add<ConstantOfShape>("ConstantOfShape", 9);
  registry.add<ShapeOf>("Shape");
  registry.add<Size>("Size");
  registry.add<NumberRange>("Range", 11);
  registry.add<EyeLike>("EyeLike", 9);
  registry.add<OneHot>("OneHot", 9);
}

}  // namespace strop
