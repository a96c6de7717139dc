// Everything that is built round the matrix kernel.

#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"
#include "kernels/geometry.h"
#include "kernels/trial.h"
#include "ops/operator.h"

namespace strop::testing {
namespace {

Value* matrix_product(Trial& t, const Shape& rows, int64_t depth, int64_t columns) {
  t.kernel = "gemm";
  t.sums_products(depth);
  return t.add("MatMul", {t.operand(joined(rows, {depth})), t.weights({depth, columns})});
}

/// `inputs` and `outputs` are the channels of one group.
Value* convolution(Trial& t, Geometry window, int64_t groups, int64_t inputs, int64_t outputs) {
  window.attributes.set("group", groups);
  t.sums_products(inputs * element_count(window.kernel));
  return t.add("Conv",
               {t.operand(joined({t.size(2), groups * inputs}, window.image)),
                t.weights(joined({groups * outputs, inputs}, window.kernel)),
                t.one_in(2) ? t.weights({groups * outputs}) : nullptr},
               window.attributes);
}

Value* dense_convolution(Trial& t) {
  t.kernel = "convolution";
  Geometry window(t, t.between(1, 3));
  if (window.kernel == Shape{3, 3}) window.kernel[0] = 2;  // Winograd's method has its own test.
  const int64_t inputs = t.one_in(2) ? t.size(4) : t.size(24);
  return convolution(t, window, 1, inputs, t.size(t.one_in(4) ? 80 : 20));
}

Value* depthwise_convolution(Trial& t) {
  t.kernel = "depthwise";
  Geometry window(t, t.one_in(4) ? 1 : 2);
  if (t.one_in(2)) {  // The usual windows, which a kernel may unroll.
    const int64_t side = t.one_of({3, 3, 5, 7});
    window.kernel = {side, side};
    window.image = {t.size(12), t.size(30)};
    window.attributes = {{"strides", Ints(2, t.between(1, 2))}, {"pads", Ints(4, side / 2)}};
  }
  const Shape sizes = {t.between(2, 70), t.one_of({1, 1, 1, 2, 3})};
  return convolution(t, window, sizes[0], 1, sizes[1]);
}

Value* winograd_convolution(Trial& t) {
  const int64_t inputs = t.between(32, 50);
  const int64_t outputs = t.between(30, 70);
  const Shape image =
      t.one_in(2) ? Shape{2 * t.between(1, 3), 2 * t.between(3, 9)} : Shape{t.between(7, 16), t.between(7, 16)};
  const Ints pads = t.one_in(4) ? Ints{2, 0, 1, 2} : Ints(4, 1);
  t.sums_products(9 * inputs);
  t.magnitude *= 4;  // The transforms scale the terms up before they cancel.
  return t.add("Conv",
               {t.operand(joined({t.size(2), inputs}, image)), t.constant(t.random({outputs, inputs, 3, 3})),
                t.one_in(2) ? t.weights({outputs}) : nullptr},
               {{"pads", pads}});
}

Value* transposed_convolution(Trial& t) {
  const int64_t rank = t.between(1, 3);
  const Shape kernel = t.shape(rank, 4);
  const Shape image = t.shape(rank, rank == 3 ? 3 : 8);
  Ints strides, dilations, extra, pads(2 * rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    strides.push_back(t.between(1, 3));
    dilations.push_back(t.one_of({1, 1, 2}));
    extra.push_back(t.between(0, strides.back() - 1));
    for (const int64_t side : {axis, rank + axis}) pads[side] = t.between(0, (kernel[axis] - 1) / 2);
  }
  const int64_t groups = t.one_of({1, 1, 2, 3});
  const int64_t inputs = t.size(10);
  const int64_t outputs = t.size(20);
  t.kernel = "overlap-add";
  t.sums_products(inputs * element_count(kernel));
  return t.add(
      "ConvTranspose",
      {t.operand(joined({t.size(2), groups * inputs}, image)), t.weights(joined({groups * inputs, outputs}, kernel)),
       t.one_in(2) ? t.weights({groups * outputs}) : nullptr},
      {{"strides", strides}, {"dilations", dilations}, {"pads", pads}, {"output_padding", extra}, {"group", groups}});
}

/// Any of the kernels that take an epilogue, and the axis of its channels.
std::pair<Value*, int64_t> any_producer(Trial& t) {
  if (t.one_in(12)) return {winograd_convolution(t), 1};
  if (t.one_in(3)) {
    const Shape sizes = {t.size(20), t.one_in(5) ? 1500 : t.size(20), t.size(90)};
    return {matrix_product(t, {2, sizes[0]}, sizes[1], sizes[2]), 2};
  }
  return {t.one_of({dense_convolution, depthwise_convolution, transposed_convolution})(t), 1};
}

Value* activation(Trial& t, Value* x) {
  return t.add(t.one_of({"Relu", "Sigmoid", "Tanh", "Gelu", "HardSwish", "LeakyRelu", "Swish", "Abs"}), {x});
}

/// An operand that lies in memory with `axis` innermost, as a producer's result does.
Value* residual(Trial& t, const Shape& shape, int64_t axis) {
  Shape stored = shape;
  stored.erase(stored.begin() + axis);
  stored.push_back(shape[axis]);
  Ints axes;
  for (int64_t i = 0; i < std::ssize(shape); ++i) axes.push_back(i == axis ? std::ssize(shape) - 1 : i - (i > axis));
  return t.transpose(t.input(t.random(stored)), axes);
}

Value* with_epilogue(Trial& t, Value* y, int64_t axis) {
  const Shape shape = shape_of(y);
  Shape bias(shape.size(), 1);
  bias[axis] = shape[axis];
  for (int64_t steps = t.between(0, 4); steps > 0; --steps) {
    if (t.one_in(3)) {
      y = activation(t, y);
      continue;
    }
    Value* addend = t.one_in(2)   ? residual(t, shape, axis)
                    : t.one_in(4) ? t.operand(t.broadcastable_to(shape))
                                  : t.weights(bias);
    y = t.one_in(2) ? t.add("Add", {y, addend}) : t.add("Add", {addend, y});
    t.magnitude += 1;
  }
  return y;
}

TEST(MatMul, RowsTimesMatrix) {
  run_trials(120, [](Trial& t) {
    t.vary_type();
    const Shape rows = t.shape(t.between(0, 3), 7);
    const int64_t depth = t.size(70);
    t.output(matrix_product(t, rows, depth, t.size(150)));
  });
}

TEST(MatMul, EveryTailOfATile) {
  int64_t columns = 0;
  run_trials(130, [&](Trial& t) {
    ++columns;
    t.output(matrix_product(t, {columns % 17 + 1}, t.between(1, 9), columns));
  });
}

TEST(MatMul, DeepTallAndWide) {
  run_trials(18, [](Trial& t) {
    const Shape sizes = t.one_of<Shape>({{t.size(14), t.between(1000, 4500), t.size(70)},
                                         {t.between(200, 700), t.size(40), t.size(70)},
                                         {t.size(14), t.size(90), t.between(500, 1500)}});
    t.output(matrix_product(t, {sizes[0]}, sizes[1], sizes[2]));
  });
}

TEST(MatMul, BatchesAndVectors) {
  run_trials(150, [](Trial& t) {
    t.vary_type();
    const Shape batch = t.shape(t.between(0, 3), 3);
    const int64_t depth = t.size(40);
    const Shape a = t.one_in(5) ? Shape{depth} : joined(t.broadcastable_to(batch), {t.size(20), depth});
    const Shape b = t.one_in(5) ? Shape{depth} : joined(t.broadcastable_to(batch), {depth, t.size(70)});
    t.kernel = "gemm";
    t.sums_products(depth);
    t.output(t.add("MatMul", {t.operand(a), t.weights(b)}));
  });
}

TEST(Gemm, TransposesAndFactors) {
  run_trials(120, [](Trial& t) {
    const int64_t m = t.size(20), k = t.size(40), n = t.size(70);
    const int64_t transpose_a = t.between(0, 1), transpose_b = t.between(0, 1);
    t.kernel = "gemm";
    t.sums_products(k);
    t.output(t.add("Gemm",
                   {t.operand(transpose_a != 0 ? Shape{k, m} : Shape{m, k}),
                    t.weights(transpose_b != 0 ? Shape{n, k} : Shape{k, n}),
                    t.one_in(4) ? nullptr : t.weights(t.one_in(2) ? Shape{n} : t.broadcastable_to({m, n}))},
                   {{"transA", transpose_a},
                    {"transB", transpose_b},
                    {"alpha", t.one_of({1.0F, 1.0F, -0.5F})},
                    {"beta", t.one_of({1.0F, 1.0F, 0.0F, 0.25F})}}));
  });
}

TEST(Conv, Dense) {
  run_trials(100, [](Trial& t) {
    t.vary_type();
    t.output(dense_convolution(t));
  });
}

TEST(Conv, Pointwise) {
  run_trials(60, [](Trial& t) {
    Geometry window(t, t.between(1, 3));
    window.kernel.assign(window.kernel.size(), 1);
    window.attributes = {};
    t.kernel = "convolution";
    const Shape sizes = {t.one_of({1, 1, 3}), t.between(2, 24), t.size(40)};
    t.output(convolution(t, window, sizes[0], sizes[1], sizes[2]));
  });
}

TEST(Conv, Grouped) {
  run_trials(60, [](Trial& t) {
    t.kernel = "convolution";
    const Shape sizes = {t.between(2, 4), t.between(2, 6), t.between(2, 20)};
    t.output(convolution(t, Geometry(t, t.between(1, 3)), sizes[0], sizes[1], sizes[2]));
  });
}

TEST(Conv, Depthwise) {
  run_trials(100, [](Trial& t) {
    t.vary_type();
    t.output(depthwise_convolution(t));
  });
}

TEST(Conv, ExpansionRunsWithItsDepthwise) {
  run_trials(24, [](Trial& t) {
    const int64_t inputs = t.size(8), channels = t.between(16, 150), side = t.one_of({3, 5});
    const Shape image = t.one_in(8) ? Shape{70, 40} : Shape{t.between(50, 60), t.size(9)};
    Value* expanded = t.add("Conv", {t.operand(joined({t.size(2), inputs}, image)), t.weights({channels, inputs, 1, 1}),
                                     t.weights({channels})});
    Value* y = t.add("Conv", {activation(t, expanded), t.weights({channels, 1, side, side}), t.weights({channels})},
                     {{"group", channels}, {"strides", Ints(2, t.between(1, 2))}, {"pads", Ints(4, side / 2)}});
    t.kernel = "convolution+depthwise";
    t.sums_products(side * side * (inputs + 1));
    t.output(with_epilogue(t, y, 1));
  });
}

TEST(Conv, ProjectionTakesEachStrip) {
  const std::set<std::string> ran = run_trials(4, [](Trial& t) {
    const int64_t channels = t.between(40, 70), outputs = t.between(17, 30);
    Value* y = t.add(
        "Conv", {t.operand({6, 4, t.between(9, 30), t.between(9, 20)}), t.constant(t.random({channels, 4, 1, 1}))});
    y = t.add("Conv", {t.add("Relu", {y}), t.constant(t.random({channels, 1, 3, 3}))},
              {{"group", channels}, {"pads", Ints(4, 1)}, {"strides", Ints(2, t.between(1, 2))}});
    t.sums_products(9 * channels);
    t.output(with_epilogue(t, t.add("Conv", {t.add("Relu", {y}), t.constant(t.random({outputs, channels, 1, 1}))}), 1));
  });
  EXPECT_TRUE(ran.contains("convolution+depthwise+convolution"));
}

TEST(Conv, WeightsTakeTheGatesOfTheirInput) {
  run_trials(12, [](Trial& t) {
    const Shape image = {t.size(3), t.between(2, 40), t.between(10, 14), t.between(12, 20)};
    Value* gated = t.add("Mul", {t.operand(image), t.operand({image[0], image[1], 1, 1})});
    t.kernel = "gate-weights";
    t.sums_products(image[1]);
    t.output(with_epilogue(t, t.add("Conv", {gated, t.constant(t.random({t.between(16, 40), image[1], 1, 1}))}), 1));
  });
}

TEST(Epilogue, ADenseBlockCopiesNothing) {
  run_trials(8, [](Trial& t) {
    const auto layer = [&](Value* x) {
      return t.add("Conv", {x, t.constant(t.random({t.between(16, 30), shape_of(x)[1], 1, 1}, -0.1, 0.1))});
    };
    Value* all = layer(t.input(t.random({t.size(2), 5, t.between(2, 6), t.between(2, 6)})));
    for (int i = 0; i < 3; ++i) {
      Value* next = i == 1 ? t.add("MaxPool", {all}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints(4, 1)}}) : layer(all);
      all = t.concat(t.one_in(2) ? std::vector{all, next} : std::vector{next, all}, 1);
    }
    t.magnitude = 2;
    t.fused = {"Concat"};
    t.output(layer(all));
  });
}

TEST(Products, FewColumns) {
  const std::set<std::string> ran = run_trials(40, [](Trial& t) {
    const int64_t columns = t.between(1, 9);
    if (t.one_in(2)) {
      const int64_t inputs = t.one_of({1, 8, 40, 130});
      t.output(with_epilogue(t, convolution(t, Geometry(t, t.between(1, 2)), 1, inputs, columns), 1));
    } else {
      const Shape sizes = {t.size(20), t.between(100, 2500)};
      t.output(with_epilogue(t, matrix_product(t, {sizes[0]}, sizes[1], columns), 1));
    }
  });
  // A column cannot be fewer than the portable kernels' one lane.
  if (cpu::available_kernels().back().lanes > 1) {
    EXPECT_TRUE(ran.contains("gemm-thin"));
  }
}

/// A product that is large enough to be narrowed, where each operand is off by up to `rounding` of its largest value.
void narrowed_product(Trial& t, const std::string& precision, double rounding) {
  const int64_t columns = t.between(150, 200);
  Value* y = nullptr;
  if (t.one_in(3)) {
    const int64_t channels = t.one_of({129, 400});
    t.kernel = "convolution-" + precision;
    t.sums_products(6 * channels);
    y = t.add("Conv",
              {t.operand({t.size(2), channels, t.size(4), t.size(4)}), t.constant(t.random({columns, channels, 2, 3}))},
              {{"pads", Ints(4, 1)}});
  } else {
    const int64_t depth = t.between(128, t.one_in(4) ? 2600 : 500);
    t.kernel = "gemm-" + precision;
    t.sums_products(depth);
    y = t.add("MatMul", {t.operand({t.size(14), depth}), t.constant(t.random({depth, columns}))});
  }
  // Independent roundings add up as the square root of their number; this allows six deviations.
  t.magnitude += 6 * rounding * std::sqrt(t.magnitude) / (8 * FLT_EPSILON);
  t.output(with_epilogue(t, y, 1));
}

TEST(Precision, I16) {
  run_trials(
      24, [](Trial& t) { narrowed_product(t, "i16", 0x1p-13); }, "i16");
}

TEST(Precision, BF16) {
  run_trials(
      24, [](Trial& t) { narrowed_product(t, "bf16", 0x1p-9); }, "bf16");
}

TEST(Precision, NarrowAttention) {
  for (const auto& [precision, rounding] : {std::pair("i16", 0x1p-13), std::pair("bf16", 0x1p-9)}) {
    run_trials(
        5,
        [&, name = precision, error = rounding](Trial& t) {
          const int64_t queries = t.between(64, 120), keys = t.between(64, 420), depth = t.between(32, 70);
          Value* const inputs[] = {t.operand({2, queries, depth}), t.operand({2, depth, keys}),
                                   t.operand({2, keys, t.between(32, 70)})};
          t.kernel = std::string("attention-") + name;
          t.magnitude = error / (8 * FLT_EPSILON);
          t.output(
              t.add_node({"ScaledAttention", std::string(kStropDomain), 1, {{"scale", 0.2F}}}, inputs, 1).output());
        },
        precision);
  }
}

TEST(Precision, I16WithWinogradOrManyRows) {
  const std::set<std::string> ran = run_trials(
      5,
      [](Trial& t) {
        const int64_t channels = t.one_of({130, 400}), side = t.one_of({1, 3, 3});
        t.sums_products(side * side * channels);
        t.magnitude += 6 * side * 0x1p-13 * std::sqrt(t.magnitude) / (8 * FLT_EPSILON);
        const Shape image = {1, channels, side == 1 ? 40 : 11, side == 1 ? 30 : 20};
        t.output(t.add("Conv", {t.operand(image), t.constant(t.random({50, channels, side, side}))},
                       {{"pads", Ints(4, side / 2)}}));
      },
      "i16");
  EXPECT_TRUE(ran.contains("winograd-4x4-i16"));
  EXPECT_TRUE(ran.contains("convolution-i16"));
}

TEST(Precision, I16RunsKeepTheirScaleAndNeverOverflow) {
  constexpr int64_t kWords = cpu::kLongestNarrowRun;
  for (const cpu::Kernels& kernels : cpu::available_kernels()) {
    const auto narrowed = [&](const std::vector<float>& x) {
      std::vector<float> out(kWords + 1);
      kernels.narrow_rows({true, 1, std::ssize(x), kWords, x.data(), 0, out.data(), 0});
      std::vector<int16_t> codes(2 * kWords);
      std::memcpy(codes.data(), out.data(), kWords * sizeof(float));
      return std::pair(codes, out.back());
    };
    for (const float size : {1e-30F, 1e-10F, 1.0F, 1e20F, 3e38F}) {
      for (const size_t count : {1, 2, 37, 384}) {
        const auto [codes, scale] = narrowed(std::vector(count, -size));
        double squares = 0;
        for (const double code : codes) squares += code * code;
        EXPECT_LT(squares, INT32_MAX);
        EXPECT_NEAR(codes[0] * double{scale} / size, -1, 3e-4) << kernels.name << " " << size;
      }
    }
    EXPECT_EQ(narrowed({0, 0, 0}).second, 0);
    EXPECT_TRUE(std::isnan(narrowed({1, NAN, 2}).second));
    EXPECT_TRUE(std::isnan(narrowed({1, -INFINITY, 2}).second));
  }
}

TEST(Conv, BothWinogradTiles) {
  const std::set<std::string> ran = run_trials(20, [](Trial& t) { t.output(winograd_convolution(t)); });
  EXPECT_TRUE(ran.contains("winograd-2x2"));
  EXPECT_TRUE(ran.contains("winograd-4x4"));
}

TEST(Conv, Transposed) {
  run_trials(80, [](Trial& t) {
    t.vary_type();
    t.output(transposed_convolution(t));
  });
}

TEST(Products, EmptyOperands) {
  run_trials(60, [](Trial& t) {
    const auto size = [&] { return t.one_in(3) ? 0 : t.size(4); };
    const int64_t m = size(), k = size(), n = size(), width = size();
    t.may_use_reference = true;
    t.sums_products(3 * k);
    t.output(t.add("MatMul", {t.operand({m, k}), t.weights({k, n})}));
    t.output(t.add("Gemm", {t.operand({m, k}), t.weights({k, n}), t.weights({n})}));
    t.output(t.add("Conv", {t.operand({m, k, width}), t.weights({n, k, 3}), t.weights({n})}, {{"pads", Ints{2, 2}}}));
    t.output(
        t.add("Conv", {t.operand({m, 2, width}), t.weights({2, 1, 3})}, {{"pads", Ints{2, 2}}, {"group", int64_t{2}}}));
    t.output(t.add("ConvTranspose", {t.operand({m, k, width}), t.weights({k, n, 3}), t.weights({n})}));
  });
}

TEST(Epilogue, AnyOrderOfBiasResidualAndActivation) {
  run_trials(150, [](Trial& t) {
    const auto [y, axis] = any_producer(t);
    t.output(with_epilogue(t, y, axis));
  });
}

TEST(Epilogue, TakesAResidualBeforeOrAfterTheActivation) {
  run_trials(60, [](Trial& t) {
    const auto [y, axis] = any_producer(t);
    Value* skip = residual(t, shape_of(y), axis);
    Value* result = t.one_in(2) ? t.add("Add", {t.add("Relu", {y}), skip}) : t.add("Relu", {t.add("Add", {y, skip})});
    t.output(t.add("Identity", {result}));
    if (shape_of(y)[axis] > 1 && axis == 1) t.fused = {"Add", "Relu"};
  });
}

TEST(Epilogue, WritesStraightIntoAConcat) {
  run_trials(100, [](Trial& t) {
    const auto [bare, channels] = any_producer(t);
    Value* y = with_epilogue(t, bare, channels);
    Shape other = shape_of(y);
    const int64_t axis = t.one_in(3) ? t.between(0, std::ssize(other) - 1) : channels;
    other[axis] = t.size(3);
    t.output(t.add("Neg", {t.concat({t.operand(other), y, t.operand(other)}, axis)}));
    if (t.one_in(3)) t.output(y);
  });
  run_trials(10, [](Trial& t) {
    const int64_t rows = t.size(20);
    t.output(t.concat({matrix_product(t, {rows}, 8, 21), t.add("Relu", {matrix_product(t, {rows}, 8, 70)})}, 1));
    t.fused = {"Concat", "Relu"};
  });
}

/// Zeros and minus infinities, with whole rows of the latter.
Value* hard_mask(Trial& t, const Shape& shape) {
  std::vector<double> mask(element_count(shape));
  const int64_t row = shape.empty() ? 1 : shape.back();
  bool blind = false;
  for (int64_t i = 0; i < std::ssize(mask); ++i) {
    if (i % row == 0) blind = t.one_in(4);
    mask[i] = blind || t.one_in(3) ? -INFINITY : 0;
  }
  return t.input(Tensor::from_doubles(t.dtype, shape, mask));
}

TEST(Attention, ManyQueriesOrFew) {
  run_trials(160, [](Trial& t) {
    t.vary_type();
    const Shape batch = t.shape(t.between(0, 2), 3);
    const auto heads = [&] { return t.one_in(3) ? t.broadcastable_to(batch) : batch; };
    const bool decodes = t.one_in(2);
    const int64_t queries = decodes ? t.size(3) : t.size(t.one_in(5) ? 130 : 20);
    const int64_t keys = t.size(80), depth = t.size(40), width = t.size(70);
    Value* q = t.operand(joined(heads(), {queries, depth}));
    Value* kt = t.operand(joined(heads(), {depth, keys}));
    if (decodes) {  // A cache holds each key as a row.
      Ints axes(batch.size() + 2);
      for (int64_t i = 0; i < std::ssize(axes); ++i) axes[i] = i;
      std::swap(axes.back(), axes[batch.size()]);
      kt = t.transpose(t.input(t.random(joined(batch, {keys, depth}))), axes);
    }
    Value* v = t.operand(joined(heads(), {keys, width}));
    const Shape mask = t.broadcastable_to(joined(batch, {queries, keys}));
    Value* const inputs[] = {q, kt, v, t.one_in(3) ? nullptr : t.one_in(2) ? t.operand(mask) : hard_mask(t, mask)};
    t.kernel = "attention";
    t.sums_products(depth);
    t.output(t.add_node({.op_type = "ScaledAttention",
                         .domain = std::string(kStropDomain),
                         .attributes = {{"scale", t.one_of({1.0F, 0.125F, -0.5F})}, {"nan_to_zero", t.between(0, 1)}}},
                        inputs, 1)
                 .output());
  });
}

TEST(Recurrent, EveryCell) {
  run_trials(120, [](Trial& t) {
    const auto [op, gates] = t.one_of<std::pair<std::string, int64_t>>({{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}});
    const std::string direction = t.one_of({"forward", "reverse", "bidirectional"});
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const int64_t steps = t.size(4), batch = t.size(8), depth = t.size(20), hidden = t.size(40);
    const int64_t layout = t.between(0, 1);
    const auto laid_out = [&](int64_t first, int64_t last) {
      return layout != 0 ? Shape{batch, first, last} : Shape{first, batch, last};
    };
    const auto state = [&] { return t.one_in(2) ? t.operand(laid_out(directions, hidden)) : nullptr; };
    // Small recurrent weights, so that one step does not amplify the rounding of the last.
    const Tensor r = t.random({directions, gates * hidden, hidden}, -0.2, 0.2);
    Value* const inputs[] = {
        t.operand(laid_out(steps, depth)),
        t.weights({directions, gates * hidden, depth}),
        t.one_in(3) ? t.input(r) : t.constant(r),
        t.one_in(3) ? nullptr : t.weights({directions, 2 * gates * hidden}),
        t.one_in(2) ? nullptr : t.operand_of(DType::kI32, {batch}, 0, static_cast<double>(steps + 1)),
        state(),
        op == "LSTM" ? state() : nullptr};
    Attributes attributes = {{"direction", direction}, {"hidden_size", hidden}, {"layout", layout}};
    if (op == "GRU") attributes.set("linear_before_reset", t.between(0, 1));
    Node& node = t.add_node({.op_type = op, .attributes = attributes}, inputs, op == "LSTM" ? 3 : 2);
    if (t.one_in(4)) node.drop_output(0);
    for (Value* output : node.outputs()) {
      if (output != nullptr) t.output(output);
    }
    t.kernel = "recurrent";
    t.sums_products(depth + hidden);
  });
}

}  // namespace
}  // namespace strop::testing
