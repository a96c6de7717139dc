// The QLinear operators that dequantise their inputs, apply a float operator and quantise the result.

#include <algorithm>
#include <numeric>

#include "ops/composite.h"
#include "ops/quantized/formulas.h"
#include "ops/quantized/parts.h"

namespace strop {
namespace {

/// The codes at `first`, with the scale and zero point that follow them.
Value* dequantize(Builder& b, Arguments in, size_t first) {
  return b.add("DequantizeLinear", {in[first], per_tensor(b, in[first + 1]), per_tensor(b, in.optional(first + 2))});
}

/// To the type of the codes `like`, with the scale at `first` and the zero point after it.
Value* quantize(Builder& b, Value* y, Arguments in, size_t first, const Value* like) {
  Value* zero_point = in.optional(first + 1) != nullptr ? per_tensor(b, in[first + 1]) : b.scalar_like(like, 0);
  return b.add("QuantizeLinear", {y, per_tensor(b, in[first]), zero_point});
}

/// Stands for the float operator whose name follows `QLinear`.
struct Requantizing : Composite {
  explicit Requantizing(const Node& node)
      : inner{.op_type = node.op_type.substr(std::string_view("QLinear").size()), .attributes = node.attributes} {}

  Value* apply(Builder& b, const std::vector<Value*>& inputs) const { return b.add_node(inner, inputs, 1).output(); }

  NodeInfo inner;
};

struct QLinearUnary : Requantizing {
  explicit QLinearUnary(const Node& node) : Requantizing(node), channels_last(node.attributes.flag("channels_last")) {
    // QLinearSoftmax says which Softmax it means, and has a default axis of its own.
    if (inner.op_type == "Softmax") {
      inner.version = node.attributes.get<int64_t>("opset") < 13 ? 11 : 13;
      inner.attributes = {{"axis", node.attributes.integer("axis", -1)}};
    }
    inner.attributes.erase("channels_last");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* x = dequantize(b, in, 0);
    if (!channels_last) return {quantize(b, apply(b, {x}), in, 3, in[0])};
    if (x->fact.rank() < 3) fail("the input must have rank 3 or more, but is {}", describe(in[0]->fact));
    Ints to_first(x->fact.rank());
    std::iota(to_first.begin(), to_first.end(), 0);
    Ints to_last = to_first;
    std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
    std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
    return {quantize(b, b.transpose(apply(b, {b.transpose(x, to_first)}), to_last), in, 3, in[0])};
  }

  bool channels_last;
};

struct QLinearBinary : Requantizing {
  using Requantizing::Requantizing;

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    return {quantize(b, apply(b, {dequantize(b, in, 0), dequantize(b, in, 3)}), in, 6, in[0])};
  }
};

struct QLinearWhere : Requantizing {
  using Requantizing::Requantizing;

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    return {quantize(b, apply(b, {in[0], dequantize(b, in, 1), dequantize(b, in, 4)}), in, 7, in[1])};
  }
};

struct QLinearConcat : Requantizing {
  using Requantizing::Requantizing;

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (in.size() < 5 || in.size() % 3 != 2) fail("each part needs codes, a scale and a zero point");
    std::vector<Value*> parts;
    for (size_t i = 2; i < in.size(); i += 3) parts.push_back(quantize(b, dequantize(b, in, i), in, 0, in[i]));
    return {apply(b, parts)};
  }
};

}  // namespace

void register_requantizing(Registry& registry) {
  for (const char* name :
       {"QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearAveragePool", "QLinearGlobalAveragePool"}) {
    registry.add<QLinearUnary>(name, 1, kMicrosoftDomain);
  }
  registry.add<QLinearBinary>("QLinearAdd", 1, kMicrosoftDomain);
  registry.add<QLinearBinary>("QLinearMul", 1, kMicrosoftDomain);
  registry.add<QLinearWhere>("QLinearWhere", 1, kMicrosoftDomain);
  registry.add<QLinearConcat>("QLinearConcat", 1, kMicrosoftDomain);
}

}  // namespace strop
