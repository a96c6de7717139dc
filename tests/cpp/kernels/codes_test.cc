// Products of codes, and what is fused after them. Scales are powers of two, so that results can be exact.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/geometry.h"
#include "kernels/trial.h"
#include "ops/operator.h"

namespace strop::testing {
namespace {

double lowest(DType type) { return type == DType::kU8 ? 0 : -128.9; }
double highest(DType type) { return type == DType::kU8 ? 256 : 128; }

Value* codes(Trial& t, DType type, const Shape& shape) {
  return t.constant(random_tensor(shape, t.seed(), lowest(type), highest(type), type));
}

Value* own(Trial& t, const char* op_type, std::vector<Value*> inputs, Attributes attributes = {}) {
  return t.add_node({op_type, std::string(kStropDomain), 1, std::move(attributes)}, inputs, 1).output();
}

/// The weights' zero points may be one for each of `channels`.
Value* integer_product(Trial& t, const char* op, const Shape& x, const Shape& w, int64_t channels,
                       const Attributes& attributes) {
  const DType x_type = t.one_of({DType::kU8, DType::kI8});
  const DType w_type = t.one_of({DType::kU8, DType::kI8, DType::kI8});
  Value* x_zero = t.one_in(2) ? codes(t, x_type, {}) : t.operand_of(x_type, {}, lowest(x_type), highest(x_type));
  return t.add(
      op,
      {t.operand_of(x_type, x, lowest(x_type), highest(x_type)), codes(t, w_type, w), t.one_in(4) ? nullptr : x_zero,
       t.one_in(3) ? codes(t, w_type, t.one_in(2) ? Shape{channels} : Shape{}) : nullptr},
      attributes);
}

TEST(Integer, MatMul) {
  const std::set<std::string> ran = run_trials(80, [](Trial& t) {
    const int64_t depth = t.size(t.one_in(6) ? 4400 : 60), columns = t.size(80);
    t.kernel = "gemm-int";
    t.output(integer_product(t, "MatMulInteger", joined(t.shape(t.between(1, 2), 6), {depth}), {depth, columns},
                             columns, {}));
  });
  for (const char* kernel : {"gemm-int8", "gemm-int16"}) EXPECT_TRUE(ran.contains(kernel)) << kernel;
}

TEST(Integer, Conv) {
  const std::set<std::string> ran = run_trials(120, [](Trial& t) {
    Geometry window(t, t.between(1, 2));
    const bool depthwise = t.one_in(5);
    const int64_t groups = depthwise ? t.between(2, 20) : t.one_of({1, 1, 2});
    const int64_t inputs = depthwise ? 1 : t.one_of({1, 2, 3, 4, 7, 18, 32, 68});
    const int64_t outputs = groups * (depthwise ? 1 : t.size(20));
    window.attributes.set("group", groups);
    t.output(integer_product(t, "ConvInteger", joined({t.size(2), groups * inputs}, window.image),
                             joined({outputs, inputs}, window.kernel), outputs, window.attributes));
  });
  for (const char* kernel : {"convolution", "convolution-int8", "convolution-int16", "depthwise"})
    EXPECT_TRUE(ran.contains(kernel)) << kernel;
}

// Two products of 255 and -128 or 127 are past what a 16-bit sum of them holds.
TEST(Integer, ExtremeCodesDoNotSaturate) {
  run_trials(4, [](Trial& t) {
    t.kernel = "gemm-int8";
    const Tensor weights = Tensor::scalar(DType::kI8, t.one_in(2) ? -128 : 127).broadcast_to({512, 40});
    t.output(
        t.add("MatMulInteger", {t.input(Tensor::scalar(DType::kU8, 255).broadcast_to({7, 512})), t.constant(weights)}));
  });
}

struct Quantizer {
  explicit Quantizer(Trial& trial)
      : t(trial),
        scale(t.constant(Tensor::scalar(DType::kF32, t.one_of({0.25, 0.5, 2.0})))),
        zero(codes(t, DType::kU8, {})) {}
  Value* encode(Value* x) const { return t.add("QuantizeLinear", {x, scale, zero}); }
  Value* decode(Value* x) const { return t.add("DequantizeLinear", {x, scale, zero}); }

  Trial& t;
  Value* scale;
  Value* zero;
};

Value* whole_numbers(Trial& t, const Shape& shape, double size) {
  return t.constant(random_tensor(shape, t.seed(), -size, size, DType::kI32).cast(DType::kF32));
}

/// `[batch, channels, height, width]` that lies channels-last.
Value* image_of_codes(Trial& t, const Shape& shape) {
  return t.transpose(t.input(random_tensor({shape[0], shape[2], shape[3], shape[1]}, t.seed(), 0, 256, DType::kU8)),
                     {0, 3, 1, 2});
}

Value* scaled_convolution(Trial& t, Value* x, int64_t outputs, int64_t side) {
  Value* y =
      t.add("ConvInteger", {x, codes(t, DType::kI8, {outputs, shape_of(x)[1], side, side}), codes(t, DType::kU8, {})},
            {{"pads", Ints(4, side / 2)}});
  if (t.one_in(3)) y = t.add("Add", {y, t.constant(random_tensor({outputs, 1, 1}, t.seed(), -999, 999, DType::kI32))});
  std::vector<double> scales(t.one_in(3) ? 1 : outputs);
  for (double& scale : scales) scale = t.one_of({0x1p-9, 0x1p-10});
  y = t.add("Mul", {t.cast(y, DType::kF32),
                    t.constant(Tensor::from_doubles(DType::kF32, {std::ssize(scales), 1, 1}, scales))});
  return t.one_in(3) ? y : t.add("Add", {y, whole_numbers(t, {outputs, 1, 1}, 9)});
}

Value* activation(Trial& t, Value* y) {
  if (t.one_in(3)) return t.add("LeakyRelu", {y}, {{"alpha", 0.5F}});
  return t.one_in(2) ? t.add("Relu", {y}) : t.clip(y, -3.3, 20.7);
}

TEST(Rescaling, TakesAWholeResidualBlock) {
  run_trials(60, [](Trial& t) {
    const Shape shape = {t.size(2), t.size(90), t.size(7), t.size(9)};
    const Quantizer other(t), between(t), last(t);
    Value* residual = t.one_in(3) ? nullptr : other.decode(image_of_codes(t, shape));
    Value* y = scaled_convolution(t, image_of_codes(t, {shape[0], 4 * t.size(9), shape[2], shape[3]}), shape[1],
                                  t.one_of({1, 3}));
    if (t.one_in(2)) y = between.decode(between.encode(t.one_in(2) ? t.add("Relu", {y}) : y));
    const bool activates_first = t.one_in(3);
    if (activates_first) y = activation(t, y);
    if (residual != nullptr) y = t.add("Add", {y, residual});
    if (!activates_first && t.one_in(2)) y = activation(t, y);
    if (!t.one_in(4)) {
      y = last.encode(y);
      const bool looks_up = t.one_in(2);
      if (looks_up) y = own(t, "Lookup", {y, codes(t, DType::kU8, {256})});
      if (t.one_in(3)) {
        y = t.concat({image_of_codes(t, shape), y}, 1);
      } else if (looks_up && t.one_in(2)) {
        y = other.decode(y);
      }
    }
    t.exact = true;
    t.kernel = "convolution-int8";
    t.fused = {"Cast", "Mul", "Add", "QuantizeLinear", "DequantizeLinear", "Relu", "LeakyRelu", "Clip"};
    t.output(t.transpose(y, {0, 2, 3, 1}));
  });
}

TEST(Rescaling, RoundsBetweenAnExpansionAndItsDepthwise) {
  const std::set<std::string> ran = run_trials(20, [](Trial& t) {
    const int64_t channels = t.one_in(2) ? t.between(2, 100) : 4 * t.size(25);
    const Quantizer between(t), last(t);
    Value* y = scaled_convolution(t, image_of_codes(t, {t.size(2), 8, t.between(8, 30), t.size(12)}), channels, 1);
    y = t.add("Conv", {between.decode(between.encode(activation(t, y))), whole_numbers(t, {channels, 1, 3, 3}, 2)},
              {{"group", channels}, {"pads", Ints(4, 1)}, {"strides", Ints(2, t.between(1, 2))}});
    y = last.encode(activation(t, y));
    t.output(t.one_in(2) ? y : between.encode(scaled_convolution(t, y, t.size(40), 1)));
  });
  EXPECT_TRUE(ran.contains("convolution-int8+depthwise"));
  EXPECT_TRUE(ran.contains("convolution-int8+depthwise+convolution-int8"));
}

TEST(Codes, LookupAndMaximum) {
  run_trials(30, [](Trial& t) {
    Geometry window(t, 2);
    window.attributes = {{"kernel_shape", window.kernel}};
    const Shape shape = {t.size(2), 4 * t.size(40), window.kernel[0] + t.size(4), window.kernel[1] + t.size(4)};
    Value* x = own(t, "Lookup", {t.operand_of(DType::kU8, shape, 0, 256), codes(t, DType::kU8, {256})});
    t.output(t.add("MaxPool", {x}, window.attributes));
  });
}

TEST(CodedWeights, FewRowsOrMany) {
  run_trials(50, [](Trial& t) {
    const int64_t bits = t.one_of({4, 8}), block_size = t.one_of({8, 32, 96, 256}), blocks = t.size(9),
                  columns = t.size(90);
    const int64_t depth = blocks * block_size, levels = 1 << bits;
    const Tensor zeros = random_tensor(t.one_in(2) ? Shape{} : Shape{columns, blocks}, t.seed(), 0, levels, DType::kU8);
    t.kernel = "gemm-coded";
    t.sums_products(depth);
    Value* y = own(
        t, "CodedMatMul",
        {t.operand({t.size(2), t.size(t.one_in(2) ? 2 : 20), depth}), codes(t, DType::kU8, {columns, depth * bits / 8}),
         t.constant(t.random({columns, blocks}, -1.0 / levels, 1.0 / levels)),
         t.constant(zeros.broadcast_to({columns, blocks}))},
        {{"bits", bits}, {"block_size", block_size}});
    t.output(t.one_in(2) ? y : t.add("Relu", {t.add("Add", {y, t.weights({columns})})}));
  });
}

}  // namespace
}  // namespace strop::testing
