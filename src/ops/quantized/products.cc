#include "ops/composite.h"
#include "ops/quantized/formulas.h"
#include "ops/quantized/parts.h"

namespace strop {
namespace {

bool has_one_element(const Value* parameter) { return parameter->fact.size().value() == 1; }

/// A scale in f32 that broadcasts along an output in which `trailing_axes` axes follow the one that it varies on.
Value* aligned_scale(Builder& b, Value* scale, size_t trailing_axes) {
  require_float(scale->fact);
  scale = b.cast(scale, DType::kF32);
  if (has_one_element(scale)) return per_tensor(b, scale);
  if (scale->fact.rank() != 1 || trailing_axes == 0) return scale;
  Ints shape(1 + trailing_axes, 1);
  shape[0] = -1;
  return b.reshape(scale, shape);
}

Value* integer_sums(Builder& b, const Quantized& a, const Quantized& w) {
  return b.add("MatMulInteger", {a.codes, w.codes, a.zero_point, w.zero_point});
}

Value* product_scale(Builder& b, const Quantized& a, const Quantized& w) {
  return b.add("Mul", {aligned_scale(b, a.scale, 1), aligned_scale(b, w.scale, 0)});
}

Value* rescale(Builder& b, Value* sums, Value* multiplier) {
  if (sums->fact.shape) require_broadcasts_to(multiplier->fact, sums->fact.dims(), "the scale");
  return b.add("Mul", {b.cast(sums, DType::kF32), multiplier});
}

/// Integer kernels fold all three scales into one multiplier, so only this order of operations rounds as they do.
Value* requantize(Builder& b, Value* sums, Value* sum_scale, Value* scale, Value* zero_point) {
  Value* scaled = rescale(b, sums, b.add("Div", {sum_scale, aligned_scale(b, per_tensor(b, scale), 0)}));
  return b.add("QuantizeLinear", {scaled, b.scalar_like(scaled, 1), per_tensor(b, zero_point)});
}

Value* add_bias(Builder& b, Value* y, Value* bias) {
  if (bias == nullptr) return y;
  if (y->fact.shape) require_broadcasts_to(bias->fact, y->fact.dims(), "the bias");
  return b.add("Add", {y, bias});
}

Quantized quantize_dynamically(Builder& b, Value* x) {
  const Node& node = b.add_node({.op_type = "DynamicQuantizeLinear"}, {&x, 1}, 3);
  return {node.output(0), node.output(1), node.output(2)};
}

struct QLinearConv : Composite {
  explicit QLinearConv(const Node& node) : attributes(node.attributes) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* sums = b.add("ConvInteger", {in[0], in[3], in[2], in[5]}, attributes);
    const size_t spatial_axes = sums->fact.rank() - 2;
    if (Value* bias = in.optional(8)) {
      require_shape(bias->fact, {in[3]->fact.dim(0)}, "the bias");
      Ints shape(1 + spatial_axes, 1);
      shape[0] = -1;
      sums = b.add("Add", {sums, b.reshape(bias, shape)});
    }
    Value* scale = b.add("Mul", {per_tensor(b, in[1]), aligned_scale(b, in[4], spatial_axes)});
    return {requantize(b, sums, scale, in[6], in[7])};
  }

  Attributes attributes;
};

struct QLinearMatMul : Composite {
  explicit QLinearMatMul(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const Quantized a{in[0], in[1], in[2]};
    const Quantized w{in[3], in[4], in[5]};
    if (a.codes->fact.dtype == DType::kUndefined || w.codes->fact.dtype == DType::kUndefined) throw Unknown{};
    const auto centred = [&](const Quantized& x) {
      return b.add("Sub", {b.cast(x.codes, DType::kF32), b.cast(per_tensor(b, x.zero_point), DType::kF32)});
    };
    const bool float_codes = is_float(a.codes->fact.dtype) || is_float(w.codes->fact.dtype);
    Value* sums = float_codes ? b.add("MatMul", {centred(a), centred(w)}) : integer_sums(b, a, w);
    return {requantize(b, sums, product_scale(b, a, w), in[6], in[7])};
  }
};

struct QGemm : Composite {
  explicit QGemm(const Node& node)
      : alpha(node.attributes.number("alpha", 1)),
        transpose_a(node.attributes.flag("transA")),
        transpose_b(node.attributes.flag("transB")) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    require_rank(in[0]->fact, 2, "A");
    require_rank(in[3]->fact, 2, "B");
    Value* a_scale = per_tensor(b, in[1]);
    if (alpha != 1) a_scale = b.add("Mul", {a_scale, b.scalar_like(a_scale, alpha)});
    const Quantized a{transpose_a ? b.transpose(in[0], {1, 0}) : in[0], a_scale, per_tensor(b, in[2])};
    const Quantized w{transpose_b ? b.transpose(in[3], {1, 0}) : in[3], in[4], in.optional(5)};
    Value* sums = add_bias(b, integer_sums(b, a, w), in.optional(6));
    Value* scale = product_scale(b, a, w);
    return {in.optional(7) != nullptr ? requantize(b, sums, scale, in[7], in[8]) : rescale(b, sums, scale)};
  }

  float alpha;
  bool transpose_a;
  bool transpose_b;
};

struct DynamicQuantizeMatMul : Composite {
  explicit DynamicQuantizeMatMul(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = dequantized_product(b, quantize_dynamically(b, in[0]), {in[1], in[2], in.optional(3)});
    return {add_bias(b, y, in.optional(4))};
  }
};

struct MatMulIntegerToFloat : Composite {
  explicit MatMulIntegerToFloat(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = dequantized_product(b, {in[0], in[2], in.optional(4)}, {in[1], in[3], in.optional(5)});
    return {add_bias(b, b.cast(y, in[2]->fact.dtype), in.optional(6))};
  }
};

/// The hidden state stays in f32 between steps, where ONNX Runtime rounds it to 8 bits, so the two differ by that
/// noise.
struct DynamicQuantizeLstm : Composite {
  explicit DynamicQuantizeLstm(const Node& node) : attributes(node.attributes) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const Quantized x = quantize_dynamically(b, in[0]);
    std::vector<Value*> inputs = {b.add("DequantizeLinear", {x.codes, x.scale, x.zero_point}),
                                  weights(b, {in[1], in[8], in[9]}), weights(b, {in[2], in[10], in[11]})};
    for (size_t i = 3; i < 8; ++i) inputs.push_back(in.optional(i));
    const auto outputs = b.add_node({.op_type = "LSTM", .attributes = attributes}, inputs, 3).outputs();
    return {outputs.begin(), outputs.end()};
  }

  /// From `[directions, inputs, gates]`, scaled by direction or by direction and gate, to LSTM's layout.
  static Value* weights(Builder& b, const Quantized& w) {
    require_rank(w.codes->fact, 3, "a weight");
    require_same_dtype(w.codes->fact, w.zero_point->fact);
    const Ints shape = {w.codes->fact.dim(0).value(), -1, 1};
    Value* codes = b.cast(b.transpose(w.codes, {0, 2, 1}), DType::kF32);
    Value* centred = b.add("Sub", {codes, b.cast(b.reshape(w.zero_point, shape), DType::kF32)});
    return b.add("Mul", {centred, b.reshape(w.scale, shape)});
  }

  Attributes attributes;
};

}  // namespace

Value* index_constant(Builder& b, int64_t value) { return b.constant(Tensor::from_ints(DType::kI64, {}, {&value, 1})); }

Value* per_tensor(Builder& b, Value* parameter) {
  if (parameter == nullptr || (parameter->fact.shape && parameter->fact.rank() == 0)) return parameter;
  if (parameter->fact.shape && !may_equal(parameter->fact.size(), 1)) {
    fail("a scale or zero point must have one element here, but is {}", describe(parameter->fact));
  }
  return b.reshape(parameter, {});
}

Value* dequantized_product(Builder& b, const Quantized& a, const Quantized& w) {
  Value* sums = integer_sums(b, a, w);
  return rescale(b, sums, product_scale(b, a, w));
}

void register_quantized_products(Registry& registry) {
  registry.add<QLinearConv>("QLinearConv", 10);
  registry.add<QLinearMatMul>("QLinearMatMul", 10);
  registry.add<QGemm>("QGemm", 1, kMicrosoftDomain);
  registry.add<DynamicQuantizeMatMul>("DynamicQuantizeMatMul", 1, kMicrosoftDomain);
  registry.add<MatMulIntegerToFloat>("MatMulIntegerToFloat", 1, kMicrosoftDomain);
  registry.add<DynamicQuantizeLstm>("DynamicQuantizeLSTM", 1, kMicrosoftDomain);
}

}  // namespace strop
