// The kernels that make one or two passes over their data.

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "kernels/trial.h"

namespace strop::testing {
namespace {

/// A few small axes, one of which may be long.
Shape any_shape(Dice& dice, int64_t least_rank, int64_t longest = 300) {
  Shape shape = dice.shape(dice.between(least_rank, 4), 5);
  if (!shape.empty() && dice.one_in(2)) shape[dice.between(0, std::ssize(shape) - 1)] = dice.size(longest);
  return shape;
}

int64_t any_axis(Dice& dice, const Shape& shape) { return dice.between(-std::ssize(shape), std::ssize(shape) - 1); }

const std::vector<double> kSpecials = {0,       -0.0,     1,       -1,       0.5,   -0.5,   1.5, 2.5,      -2.5,     3,
                                       FLT_MAX, -FLT_MAX, FLT_MIN, -FLT_MIN, 1e-41, -1e-41, NAN, INFINITY, -INFINITY};

/// Samples of every binade of both signs, a fine grid where functions bend or overflow, and the special values.
Tensor whole_range(const std::vector<double>& except = {}) {
  std::vector<double> values = kSpecials;
  for (const double value : except) std::erase(values, value);
  for (uint64_t bits = 1; bits < uint64_t{1} << 32; bits += 1'000'003)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (int i = -4000; i <= 4000; ++i) values.insert(values.end(), {i * 0.0025, i * 0.0275});
  return Tensor::from_doubles(DType::kF32, {std::ssize(values)}, values);
}

/// Run-time elements from [-1, 1], with a few of `specials` among them.
Value* sprinkled(Trial& t, const Shape& shape, std::initializer_list<double> specials) {
  std::vector<double> values = t.random(shape).to_doubles();
  for (int i = 0; i < 3; ++i) values[t.between(0, std::ssize(values) - 1)] = t.one_of(specials);
  return t.input(Tensor::from_doubles(t.dtype, shape, values));
}

void check_function(const char* op, double magnitude, const Attributes& attributes = {},
                    const Tensor& input = whole_range()) {
  SCOPED_TRACE(op);
  run_trials(1, [&](Trial& t) {
    t.kernel = "elementwise";
    t.magnitude = magnitude;
    t.output(t.add(op, {t.input(input)}, attributes));
  });
}

TEST(Elementwise, FunctionsWithASmallRelativeError) {
  for (const char* op : {"Abs", "Neg", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", "Tanh",
                         "Relu", "LeakyRelu", "Elu", "Softplus", "Mish", "IsNaN"}) {
    check_function(op, 0);
  }
}

// Near their zeros, or in a tail that vanishes, these are accurate relative to their values elsewhere.
TEST(Elementwise, FunctionsWithASmallAbsoluteError) {
  for (const char* op : {"Sin", "Cos", "Sigmoid", "HardSigmoid", "HardSwish", "Swish"}) check_function(op, 0.25);
  // At minus infinity the formula is NaN, and the kernel gives the limit.
  check_function("Gelu", 0.25, {}, whole_range({-INFINITY}));
  check_function("Gelu", 0.25, {{"approximate", std::string("tanh")}});
  check_function("Swish", 0.25, {{"alpha", 1.702F}});
}

TEST(Elementwise, EveryPairOfSpecialValues) {
  const int64_t count = std::ssize(kSpecials);
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "PRelu", "Equal", "Less", "Greater",
                         "LessOrEqual", "GreaterOrEqual"}) {
    run_trials(1, [&](Trial& t) {
      t.kernel = "elementwise";
      t.output(t.add(op, {t.input(Tensor::from_doubles(t.dtype, {count, 1}, kSpecials).broadcast_to({count, count})),
                          t.input(Tensor::from_doubles(t.dtype, {count}, kSpecials))}));
    });
  }
}

TEST(Elementwise, ConstantPowersAndBounds) {
  for (const double number : {2.0, 3.0, 0.5, -0.5, 1.5, -1.0, 0.0}) {
    SCOPED_TRACE(number);
    run_trials(1, [&](Trial& t) {
      // A power of a half is a square root, which differs from `pow` at minus zero and minus infinity.
      Value* x = t.input(std::abs(number) == 0.5 ? whole_range({-0.0, -INFINITY}) : whole_range());
      t.kernel = "elementwise";
      t.output(t.add("Pow", {x, t.scalar_like(x, number)}));
      t.output(t.clip(x, number, 1));
    });
  }
}

TEST(Elementwise, Broadcasting) {
  run_trials(200, [](Trial& t) {
    t.vary_type();
    const Shape shape = any_shape(t, 0, 1200);
    const auto operand = [&] { return t.operand(t.broadcastable_to(shape), 0.5, 2); };
    const auto truth = [&] { return t.operand_of(DType::kBool, t.broadcastable_to(shape), 0, 1); };
    t.kernel = "elementwise";
    t.magnitude = 2;
    t.output(t.add(t.one_of({"Add", "Sub", "Mul", "Div", "Pow", "Less", "Equal"}), {operand(), operand()}));
    t.output(
        t.add("Where", {t.add(t.one_of({"And", "Or"}), {truth(), t.add("Not", {truth()})}), operand(), operand()}));
  });
}

TEST(Elementwise, ManyOperands) {
  run_trials(30, [](Trial& t) {
    const Shape shape = t.shape(3, 6);
    std::vector<Value*> operands(t.size(50));
    for (Value*& operand : operands) operand = t.operand(t.broadcastable_to(shape));
    t.magnitude = static_cast<double>(operands.size());
    t.output(t.add_node({.op_type = t.one_of({"Sum", "Mean", "Min", "Max"})}, operands, 1).output());
  });
}

TEST(Elementwise, Casts) {
  run_trials(250, [](Trial& t) {
    using enum DType;
    const auto type = [&] { return t.one_of({kF32, kF16, kBF16, kF64, kBool, kI8, kU8, kI16, kU16, kI32, kI64}); };
    const DType from = type();
    const DType to = type();
    const double high = is_integer(from) ? 1e9 : 127;
    t.exact = true;
    t.output(t.cast(t.operand_of(from, any_shape(t, 0), is_integer(from) || is_signed(to) ? -high : 0, high), to));
  });
}

TEST(Elementwise, WideIntegers) {
  run_trials(80, [](Trial& t) {
    const DType dtype = t.one_of({DType::kI32, DType::kI64});
    const Shape shape = t.shape(t.between(0, 3), 20);
    const double limit = t.one_of({3.0, 2e9});
    t.kernel = "integer";
    t.output(t.add(
        t.one_of({"Add", "Sub", "Mul", "Min", "Max", "Equal", "Less", "Greater", "GreaterOrEqual"}),
        {t.operand_of(dtype, shape, -limit, limit), t.operand_of(dtype, t.broadcastable_to(shape), -limit, limit)}));
  });
}

TEST(Movement, ScatterToKnownPlaces) {
  run_trials(40, [](Trial& t) {
    const Shape shape = t.shape(3, 9);
    const int64_t depth = t.between(1, 3), count = t.size(12);
    Ints indices;
    for (int64_t i = 0; i < count * depth; ++i) indices.push_back(t.between(-shape[i % depth], shape[i % depth] - 1));
    Shape updates(shape.begin() + depth, shape.end());
    updates.insert(updates.begin(), count);
    t.kernel = "scatter";
    t.exact = true;
    t.output(t.add("ScatterND", {t.operand(shape), t.constant(Tensor::from_ints(DType::kI64, {count, depth}, indices)),
                                 t.operand(updates)}));
  });
}

TEST(Movement, OneHot) {
  run_trials(30, [](Trial& t) {
    const Shape shape = t.shape(t.between(0, 2), 9);
    const int64_t depth = t.size(20);
    t.exact = true;
    t.output(t.add("OneHot",
                   {t.operand_of(DType::kI64, shape, -25, 25), t.ints({depth}),
                    t.constant(t.one_in(2) ? t.random({2}) : Tensor::vector(Ints{-3, 5}))},
                   {{"axis", t.between(-1, std::ssize(shape))}}));
  });
}

TEST(Normalization, LayerAndRms) {
  run_trials(120, [](Trial& t) {
    const Shape shape = any_shape(t, 1);
    const int64_t axis = any_axis(t, shape);
    const Shape row(shape.begin() + static_cast<int64_t>(resolve_axis(axis, shape.size())), shape.end());
    const auto affine = [&] { return t.weights(t.one_in(3) ? t.broadcastable_to(row) : row); };
    const bool centred = t.one_in(2);
    const double offset = t.one_of({0, 0, 100});
    t.kernel = "layer-norm";
    // Centring rounds at the size of the data, and the factor is at most 1 / sqrt(epsilon).
    t.magnitude = 1 + (centred ? 4 * (1 + offset) : 0);
    t.output(t.add(centred ? "LayerNormalization" : "RMSNormalization",
                   {t.operand(shape, offset - 1, offset + 1), affine(), centred && t.one_in(2) ? affine() : nullptr},
                   {{"axis", axis}, {"epsilon", 0.0625F}}));
  });
}

TEST(Normalization, GroupInstanceAndBatch) {
  run_trials(90, [](Trial& t) {
    const int64_t groups = t.size(4);
    Shape shape = t.shape(t.between(3, 5), 6);
    const Shape channels = {shape[1] *= groups};
    Value* x = t.operand(shape);
    Attributes attributes = {{"epsilon", 0.0625F}};
    t.magnitude = 5;
    t.kernel = "moments";
    if (t.one_in(3)) {
      const auto fixed = [&] { return t.constant(t.random(channels, 0, 1)); };
      t.kernel = "elementwise";
      t.output(
          t.add("BatchNormalization", {x, fixed(), t.weights(channels), t.weights(channels), fixed()}, attributes));
    } else if (t.one_in(2)) {
      t.output(t.add("InstanceNormalization", {x, t.weights(channels), t.weights(channels)}, attributes));
    } else {
      attributes.set("num_groups", groups);
      t.output(t.add("GroupNormalization", {x, t.weights(channels), t.weights(channels)}, attributes));
    }
  });
}

TEST(Softmax, AnyAxis) {
  run_trials(150, [](Trial& t) {
    t.vary_type();
    const Shape shape = any_shape(t, 1);
    const double reach = t.one_of({1, 20, 1000});
    t.kernel = "softmax";
    t.magnitude = 0.25;
    Value* x =
        t.one_in(4) ? sprinkled(t, shape, {-INFINITY, -INFINITY, INFINITY, NAN}) : t.operand(shape, -reach, reach);
    t.output(t.add(t.one_of({"Softmax", "LogSoftmax"}), {x}, {{"axis", any_axis(t, shape)}}));
  });
}

TEST(Reduce, AnyAxes) {
  run_trials(300, [](Trial& t) {
    t.vary_type();
    const Shape shape = any_shape(t, 1, 900);
    Ints axes = t.permutation(shape.size());
    axes.resize(t.between(1, std::ssize(axes)));
    const std::string op = t.one_of({"Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum"});
    Value* x = op == "LogSum" ? t.operand(shape, 0.5, 1)
               : t.one_in(5)  ? sprinkled(t, shape, {-INFINITY, INFINITY, NAN})
                              : t.operand(shape);
    Value* y = t.reduce("Reduce" + op, x, axes, t.one_in(2));
    const auto terms = static_cast<double>(element_count(shape)) / static_cast<double>(element_count(shape_of(y)));
    t.kernel = "reduce";
    t.exact = op == "Max" || op == "Min";
    // Each of a running sum's roundings is in proportion to the sum so far.
    t.magnitude = std::sqrt(terms) * (op == "Mean" || op == "LogSum" ? 1 : terms) / 2;
    t.output(y);
  });
}

TEST(Reduce, OfNothingButInfinities) {
  run_trials(4, [](Trial& t) {
    const bool highest = t.one_in(2);
    const Tensor x = Tensor::scalar(DType::kF32, highest ? -INFINITY : INFINITY).broadcast_to({2, 70});
    t.output(t.reduce(highest ? "ReduceMax" : "ReduceMin", t.input(x), {1}, false));
  });
}

TEST(Pool, Windows) {
  run_trials(200, [](Trial& t) {
    t.vary_type();
    const int64_t rank = t.between(1, 3);
    const bool is_max = t.one_in(2);
    const Shape kernel = t.shape(rank, 4);
    Shape shape = {t.size(2), t.size(rank == 3 ? 5 : 40)};
    Ints dilations, pads(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      dilations.push_back(t.one_of({1, 1, 2}));
      shape.push_back((kernel[axis] - 1) * dilations[axis] + t.size(8));
      for (const int64_t side : {axis, rank + axis}) pads[side] = t.between(0, kernel[axis] - 1);
    }
    Attributes attributes = {{"kernel_shape", kernel},
                             {"strides", t.shape(rank, 3)},
                             {"dilations", dilations},
                             {"pads", pads},
                             {"ceil_mode", t.between(0, 1)}};
    if (!is_max) attributes.set("count_include_pad", t.between(0, 1));
    t.kernel = "pool";
    t.exact = is_max;
    t.magnitude = 1;
    t.output(t.add(is_max ? "MaxPool" : "AveragePool", {t.operand(shape)}, attributes));
  });
}

TEST(Pool, Global) {
  run_trials(40, [](Trial& t) {
    t.kernel = "reduce";
    t.magnitude = 1;
    t.output(t.add(t.one_of({"GlobalAveragePool", "GlobalMaxPool"}), {t.operand(any_shape(t, 3, 70))}));
  });
}

TEST(Resize, EveryMode) {
  const std::set<std::string> ran = run_trials(200, [](Trial& t) {
    t.vary_type();
    const Shape shape = any_shape(t, 1, 40);
    Shape sizes = shape;
    for (int64_t& size : sizes) size = t.one_in(2) ? size : t.size(2 * size + 1);
    const std::string mode = t.one_of({"nearest", "linear", "cubic"});
    const std::string coordinates = t.one_of({"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"});
    t.magnitude = 2;
    t.output(t.add("Resize", {t.operand(shape), nullptr, nullptr, t.ints(sizes)},
                   {{"mode", mode},
                    {"coordinate_transformation_mode", coordinates},
                    {"antialias", mode == "nearest" ? 0 : t.between(0, 1)}}));
  });
  EXPECT_TRUE(ran.contains("resize"));
}

TEST(GridSample, InsideAndOutside) {
  run_trials(100, [](Trial& t) {
    const Shape image = {t.size(3), t.size(40), t.size(9), t.size(9)};
    const Shape grid = {image[0], t.size(12), t.size(12), 2};
    t.kernel = "grid-sample";
    t.magnitude = static_cast<double>(image[2] + image[3]);  // Positions round at the size of the image.
    t.output(t.add("GridSample",
                   {t.operand(image), t.one_in(4) ? sprinkled(t, grid, {1e30, -1e30}) : t.operand(grid, -1.5, 1.5)},
                   {{"mode", std::string(t.one_of({"linear", "nearest"}))},
                    {"padding_mode", std::string(t.one_of({"zeros", "border"}))},
                    {"align_corners", t.between(0, 1)}}));
  });
}

TEST(Quantization, ByTensorOrByAxis) {
  run_trials(120, [](Trial& t) {
    const Shape shape = any_shape(t, 1);
    const int64_t axis = any_axis(t, shape);
    const Shape each = t.one_in(2) ? Shape{} : Shape{shape[resolve_axis(axis, shape.size())]};
    const DType type = t.one_of({DType::kU8, DType::kI8, DType::kU16, DType::kI16});
    Value* scale = t.operand(each, 0.002, 0.02);
    Value* zero_point = t.one_in(4) ? nullptr : t.operand_of(type, each, 0, 100);
    Value* x = t.one_in(4) ? sprinkled(t, shape, {INFINITY, -INFINITY, 1e20}) : t.operand(shape);
    Value* codes = t.add("QuantizeLinear", {x, scale, zero_point}, {{"axis", axis}});
    if (t.one_in(2)) t.output(codes);
    t.kernel = "elementwise";
    t.output(t.add("DequantizeLinear", {codes, scale, zero_point}, {{"axis", axis}}));
  });
}

TEST(Quantization, Dynamic) {
  run_trials(60, [](Trial& t) {
    const auto [low, high] = t.one_of<std::pair<double, double>>({{-1, 3}, {1, 2}, {-2, -1}, {0, 0}});
    Value* const x[] = {t.operand(any_shape(t, 0, 3000), low, high)};
    t.kernel = "range";
    t.exact = true;
    for (Value* output : t.add_node({.op_type = "DynamicQuantizeLinear"}, x, 3).outputs()) t.output(output);
  });
}

/// An operand with elements of any width.
Value* cargo(Trial& t, const Shape& shape) {
  t.exact = true;
  t.dtype = t.one_of({DType::kF32, DType::kF32, DType::kF16, DType::kU8, DType::kI64, DType::kI32});
  return t.operand(shape, 0, 250);
}

TEST(Movement, Gather) {
  const std::set<std::string> ran = run_trials(150, [](Trial& t) {
    const Shape shape = any_shape(t, 1);
    const int64_t axis = any_axis(t, shape);
    const auto length = static_cast<double>(shape[resolve_axis(axis, shape.size())]);
    const Tensor indices = random_tensor(t.shape(t.between(0, 2), 4), t.seed(), -length - 0.9, length,
                                         t.one_of({DType::kI32, DType::kI64}));
    t.output(
        t.add("Gather", {cargo(t, shape), t.one_in(2) ? t.input(indices) : t.constant(indices)}, {{"axis", axis}}));
  });
  EXPECT_TRUE(ran.contains("gather"));
}

TEST(Movement, GatherElements) {
  run_trials(60, [](Trial& t) {
    t.vary_type();
    const Shape shape = any_shape(t, 1);
    const int64_t axis = any_axis(t, shape);
    Shape picks = shape;
    for (int64_t& size : picks) size = t.size(size);
    picks[resolve_axis(axis, shape.size())] = t.size(9);
    const auto length = static_cast<double>(shape[resolve_axis(axis, shape.size())]);
    t.kernel = "gather";
    t.output(t.add("GatherElements",
                   {t.operand(shape), t.operand_of(t.one_of({DType::kI32, DType::kI64}), picks, -length - 0.9, length)},
                   {{"axis", axis}}));
  });
}

TEST(Movement, Pad) {
  run_trials(150, [](Trial& t) {
    const Shape shape = any_shape(t, 1, 40);
    const std::string mode = t.one_of({"constant", "edge", "reflect", "wrap"});
    Ints pads;
    for (size_t i = 0; i < 2 * shape.size(); ++i) {
      const int64_t most = mode == "constant" || mode == "edge" ? 3 : shape[i % shape.size()] - 1;
      pads.push_back(t.one_in(2) ? 0 : t.between(0, most));
    }
    Value* x = cargo(t, shape);
    t.output(t.add("Pad", {x, t.ints(pads), t.one_in(2) ? t.scalar_like(x, 7) : nullptr}, {{"mode", mode}}));
  });
}

TEST(Movement, TransposeAndTile) {
  const std::set<std::string> ran = run_trials(150, [](Trial& t) {
    const Shape shape = t.one_in(3) ? t.shape(2, 150) : any_shape(t, 1, 90);
    Value* x = cargo(t, shape);
    t.output(t.transpose(x, t.permutation(shape.size())));
    t.output(t.add("Tile", {x, t.ints(t.shape(std::ssize(shape), 2))}));
  });
  EXPECT_TRUE(ran.contains("copy") && ran.contains("transpose"));
}

TEST(Passes, EmptyOperands) {
  run_trials(40, [](Trial& t) {
    Shape shape = t.shape(3, 3);
    shape[t.between(0, 2)] = 0;
    Value* x = t.operand(shape);
    const int64_t axis = t.between(0, 2);
    t.may_use_reference = true;
    t.output(t.add("Softmax", {t.add("Add", {x, t.operand({})})}, {{"axis", axis}}));
    t.output(t.reduce(t.one_of({"ReduceSum", "ReduceMax", "ReduceL2"}), x, {axis}, t.one_in(2)));
    t.output(t.add("Pad", {x, t.ints(Ints(6, 1))}));
    shape[axis] = 2;
    t.output(t.concat({x, t.operand(shape), x}, axis));
  });
}

}  // namespace
}  // namespace strop::testing
