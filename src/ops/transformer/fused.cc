// Products and activations with their neighbours fused in, and gated activations.

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

struct Activation {
  std::string_view op_type;
  /// In the order in which FusedConv lists their values.
  std::array<std::string_view, 2> parameters;
};

constexpr Activation kActivations[] = {{"Identity"},
                                       {"Relu"},
                                       {"Sigmoid"},
                                       {"Tanh"},
                                       {"Softplus"},
                                       {"Softsign"},
                                       {"HardSwish"},
                                       {"Elu", {"alpha"}},
                                       {"LeakyRelu", {"alpha"}},
                                       {"ThresholdedRelu", {"alpha"}},
                                       {"Selu", {"alpha", "gamma"}},
                                       {"HardSigmoid", {"alpha", "beta"}},
                                       {"Clip", {"min", "max"}}};

/// FusedConv and FusedGemm. A fourth input is added before the activation.
struct WithActivation : Composite {
  explicit WithActivation(const Node& node)
      : op_type(node.op_type.substr(std::string_view("Fused").size())),
        attributes(node.attributes),
        activation(attributes.text("activation", "Identity")) {
    const Activation* known = std::find_if(std::begin(kActivations), std::end(kActivations),
                                           [&](const Activation& entry) { return entry.op_type == activation; });
    if (known == std::end(kActivations)) fail("the activation '{}' is not supported", activation);
    const std::vector<float> listed = attributes.numbers("activation_params");
    for (size_t i = 0; i < 2 && !known->parameters[i].empty(); ++i) {
      const std::string name(known->parameters[i]);
      if (i < listed.size()) parameters.set(name, listed[i]);
      if (attributes.has("activation_" + name)) parameters.set(name, attributes.get<float>("activation_" + name));
    }
    if (!listed.empty() && listed.size() != parameters.size()) fail("{} takes other parameters", activation);
    for (const Attribute& attribute : node.attributes) {
      if (attribute.name.starts_with("activation")) attributes.erase(attribute.name);
    }
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = b.add(op_type, {in[0], in[1], in.optional(2)}, attributes);
    if (in.optional(3) != nullptr) {
      if (y->fact.shape) require_shape(in[3]->fact, y->fact.dims(), "Z");
      y = b.add("Add", {y, in[3]});
    }
    if (activation == "Clip") return {b.clip(y, parameters.get<float>("min"), parameters.get<float>("max"))};
    return {b.add(activation, {y}, parameters)};
  }

  std::string op_type;
  Attributes attributes;
  std::string activation;
  Attributes parameters;
};

struct FusedMatMul : Composite {
  struct Arrangement {
    /// `batch_second` moves the first axis to just before the last, and then `transposed` swaps the last two.
    Value* apply(Builder& b, Value* x) const {
      if (!batch_second && (!transposed || x->fact.rank() < 2)) return x;
      if (batch_second && x->fact.rank() < 3) fail("transBatch needs rank 3 or more, but got {}", describe(x->fact));
      Ints order(x->fact.rank());
      std::iota(order.begin(), order.end(), 0);
      if (batch_second) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      if (transposed) std::swap(order.back(), order[order.size() - 2]);
      return b.transpose(x, order);
    }

    bool transposed;
    bool batch_second;
  };

  explicit FusedMatMul(const Node& node)
      : alpha(node.attributes.number("alpha", 1)),
        left{node.attributes.flag("transA"), node.attributes.flag("transBatchA")},
        right{node.attributes.flag("transB"), node.attributes.flag("transBatchB")} {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = b.add("MatMul", {left.apply(b, in[0]), right.apply(b, in[1])});
    return {alpha == 1 ? y : b.add("Mul", {y, b.scalar_like(y, alpha)})};
  }

  float alpha;
  Arrangement left;
  Arrangement right;
};

/// `bias` may be null.
Value* add_channel_bias(Builder& b, Value* x, Value* bias) {
  if (bias == nullptr) return x;
  if (x->fact.shape) require_shape(bias->fact, {x->fact.dim(-1)}, "the bias");
  return b.add("Add", {x, bias});
}

Value* gelu(Builder& b, Value* x, bool by_tanh) {
  return b.add("Gelu", {x}, {{"approximate", std::string(by_tanh ? "tanh" : "none")}});
}

/// Gelu, BiasGelu and FastGelu.
struct BiasedGelu : Composite {
  BiasedGelu(const Node& /*node*/, bool is_by_tanh) : by_tanh(is_by_tanh) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    return {gelu(b, add_channel_bias(b, in[0], in.optional(1)), by_tanh)};
  }

  bool by_tanh;
};

struct QuickGelu : Composite {
  explicit QuickGelu(const Node& node) : alpha(node.attributes.number("alpha", 1.702F)) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    return {b.add("Swish", {in[0]}, {{"alpha", alpha}})};
  }

  float alpha;
};

struct BiasAdd : Composite {
  explicit BiasAdd(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (in[0]->fact.shape) require_shape(in[2]->fact, in[0]->fact.dims(), "skip");
    return {b.add("Add", {add_channel_bias(b, in[0], in[1]), in[2]})};
  }
};

struct BiasSplitGelu : Composite {
  explicit BiasSplitGelu(const Node& /*node*/) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const int64_t width = in[1]->fact.dim(0).value();
    const std::vector<Value*> halves = b.split(add_channel_bias(b, in[0], in[1]), -1, {width / 2, width / 2});
    return {b.add("Mul", {halves[0], gelu(b, halves[1], false)})};
  }
};

/// SwiGLU and GeGLU: an activation of the first input, times the second.
struct GatedUnit : Composite {
  explicit GatedUnit(const Node& node)
      : activation(node.op_type == "SwiGLU" ? "Swish" : "Gelu"), attributes(node.attributes) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    require_same_dtype(in[0]->fact, in[1]->fact);
    if (in[0]->fact.shape) require_shape(in[1]->fact, in[0]->fact.dims(), "the second input");
    Value* gate = b.add(activation, {widened(b, in[0])}, attributes);
    return {b.cast(b.add("Mul", {gate, widened(b, in[1])}), in[0]->fact.dtype)};
  }

  std::string_view activation;
  Attributes attributes;
};

}  // namespace

void register_fused(Registry& registry) {
  registry.add<GatedUnit>("SwiGLU", 28);
  registry.add<GatedUnit>("GeGLU", 29);
  registry.add<WithActivation>("FusedConv", 1, kMicrosoftDomain);
  registry.add<WithActivation>("FusedGemm", 1, kMicrosoftDomain);
  registry.add<FusedMatMul>("FusedMatMul", 1, kMicrosoftDomain);
  registry.add<BiasedGelu, false>("Gelu", 1, kMicrosoftDomain);
  registry.add<BiasedGelu, false>("BiasGelu", 1, kMicrosoftDomain);
  registry.add<BiasedGelu, true>("FastGelu", 1, kMicrosoftDomain);
  registry.add<QuickGelu>("QuickGelu", 1, kMicrosoftDomain);
  registry.add<BiasAdd>("BiasAdd", 1, kMicrosoftDomain);
  registry.add<BiasSplitGelu>("BiasSplitGelu", 1, kMicrosoftDomain);
}

}  // namespace strop
