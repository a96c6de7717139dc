// The modes that need no calibration: dynamic INT8 and 4-bit weights.

#include "quantize/draft.h"
#include "quantize/quantizer.h"
#include "quantize/weights.h"

namespace strop::quant {
namespace {

/// Gives `product`'s name, readers and bias to `result`, which holds the product of its first two inputs.
void replace_product(Draft& draft, Node& product, Node& core, Value* result) {
  if (product.input(2) != nullptr) result = draft.add("Add", {result, product.input(2)}, "").output();
  result->name = product.output()->name;
  core.name = product.name;
  core.origins = product.origins;
  product.output()->replace_uses_with(result);
  draft.graph().erase(product);
}

class DynamicQuantizer : public Quantizer {
 public:
  DynamicQuantizer(const Model& model, const Layers& layers, const Scheme& scheme)
      : model_(model), layers_(layers.layers) {
    for (const Layer& layer : layers_) {
      ByteWeights& weights =
          weights_.emplace_back(round_to_bytes(layer.filters(), scheme.reduces_range ? 63 : 127, {}, {}));
      weights.codes = weights.codes.transposed(Ints{1, 0});
    }
  }

  Model apply(const Selection& chosen) override {
    Draft draft(model_);
    std::map<std::string, const Node*> quantized;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!chosen[i]) continue;
      const std::string& name = layers_[i].name;
      Node& node = draft.node(name);
      const Node*& input = quantized[layers_[i].input];
      if (input == nullptr)
        input = &draft.add("DynamicQuantizeLinear", {node.input(0)}, layers_[i].input + "_quantized", {}, 3);
      Value* codes = draft.constant(weights_[i].codes, name + "_weights_quantized");
      Value* scales = draft.constant(float_vector(weights_[i].scales), name + "_weights_scale");
      Value* zero_points =
          draft.constant(Tensor::zeros(DType::kI8, {layers_[i].outputs()}), name + "_weights_zero_point");
      Node& sums = draft.add("MatMulInteger", {input->output(0), codes, input->output(2), zero_points}, name + "_sums");
      Value* floats =
          draft.add("Cast", {sums.output()}, name + "_floats", {{"to", static_cast<int64_t>(DType::kF32)}}).output();
      Value* scale = draft.add("Mul", {input->output(1), scales}, name + "_scale").output();
      replace_product(draft, node, sums, draft.add("Mul", {floats, scale}, name + "_scaled").output());
    }
    return draft.finish();
  }

 private:
  const Model& model_;
  const std::vector<Layer>& layers_;
  std::vector<ByteWeights> weights_;
};

class Int4Quantizer : public Quantizer {
 public:
  Int4Quantizer(const Model& model, const Layers& layers, const Scheme& scheme)
      : model_(model), layers_(layers.layers), block_size_(scheme.block_size) {
    for (const Layer& layer : layers_) {
      check_cancelled();
      BlockWeights& weights = weights_.emplace_back(round_to_blocks(layer.filters(), block_size_));
      for (Tensor* tensor : {&weights.codes, &weights.scales, &weights.zero_points})
        *tensor = tensor->transposed(Ints{1, 0});
    }
  }

  /// Engines know the pattern only before a MatMul, so a Gemm becomes one.
  Model apply(const Selection& chosen) override {
    Draft draft(model_);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (!chosen[i]) continue;
      const std::string name = layers_[i].name + "_weights";
      const std::vector<Value*> stored = {draft.constant(weights_[i].codes, name + "_quantized"),
                                          draft.constant(weights_[i].scales, name + "_scale"),
                                          draft.constant(weights_[i].zero_points, name + "_zero_point")};
      Value* weights =
          draft.add("DequantizeLinear", stored, name, {{"axis", int64_t{0}}, {"block_size", block_size_}}).output();
      Node& node = draft.node(layers_[i].name);
      Node& product = draft.add("MatMul", {node.input(0), weights}, node.name + "_product");
      replace_product(draft, node, product, product.output());
    }
    return draft.finish();
  }

 private:
  const Model& model_;
  const std::vector<Layer>& layers_;
  int64_t block_size_;
  std::vector<BlockWeights> weights_;
};

}  // namespace

std::unique_ptr<Quantizer> dynamic_quantizer(const Model& model, const Layers& layers, const Scheme& scheme) {
  return std::make_unique<DynamicQuantizer>(model, layers, scheme);
}

std::unique_ptr<Quantizer> int4_quantizer(const Model& model, const Layers& layers, const Scheme& scheme) {
  return std::make_unique<Int4Quantizer>(model, layers, scheme);
}

}  // namespace strop::quant
