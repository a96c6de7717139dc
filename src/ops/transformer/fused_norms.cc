// com.microsoft's normalisations, with their neighbours fused in.

#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

/// Fails unless `vector`, which may be null, has one element for each position of the last axis of `x`.
Value* per_channel(Value* vector, const Value* x, std::string_view what) {
  if (vector != nullptr && x->fact.shape) require_shape(vector->fact, {x->fact.dim(-1)}, what);
  return vector;
}

/// SkipLayerNormalization, and without the mean and the shift SkipSimplifiedLayerNormalization.
struct SkipNorm : Composite {
  SkipNorm(const Node& node, bool is_centred)
      : centred(is_centred),
        wants_statistics(node.output(1) != nullptr || node.output(2) != nullptr),
        epsilon(node.attributes.number("epsilon", 1e-12F)) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (in[0]->fact.shape) require_broadcasts_to(in[1]->fact, in[0]->fact.dims(), "skip");
    Value* sum = b.add("Add", {in[0], in[1]});
    if (Value* bias = per_channel(in.optional(centred ? 4 : 3), sum, "the bias")) sum = b.add("Add", {sum, bias});
    Value* gain = per_channel(in[2], sum, "gamma");
    Value* shift = centred ? per_channel(in.optional(3), sum, "beta") : nullptr;
    Value* y = b.add(centred ? "LayerNormalization" : "RMSNormalization", {sum, gain, shift}, {{"epsilon", epsilon}});
    if (!wants_statistics) return {y, nullptr, nullptr, sum};
    Value* x = b.cast(sum, DType::kF32);
    Value* mean = b.reduce("ReduceMean", x, {-1}, true);
    if (centred) x = b.add("Sub", {x, mean});
    Value* variance = b.reduce("ReduceMean", b.add("Mul", {x, x}), {-1}, true);
    Value* deviation = b.add("Sqrt", {b.add("Add", {variance, b.scalar_like(x, epsilon)})});
    return {y, centred ? mean : b.add("Sub", {mean, mean}), b.add("Reciprocal", {deviation}), sum};
  }

  bool centred;
  bool wants_statistics;
  float epsilon;
};

struct EmbedLayerNorm : Composite {
  explicit EmbedLayerNorm(const Node& node) : epsilon(node.attributes.number("epsilon", 1e-12F)) {}

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* ids = in[0];
    require_rank(ids->fact, 2, "input_ids");
    const auto embed = [&](Value* table, Value* indices) {
      require_shape(table->fact, {Dim::unknown(), in[5]->fact.dim(0)}, "an embedding");
      require_broadcasts_to(indices->fact, ids->fact.dims(), "the ids");
      return b.add("Gather", {table, indices});
    };
    Value* positions = in.optional(8) != nullptr ? in[8] : positions_along(b, ids, 1);
    Value* sum = b.add("Add", {embed(in[2], ids), embed(in[3], positions)});
    if (in.optional(1) != nullptr || in.optional(4) != nullptr) sum = b.add("Add", {sum, embed(in[4], in[1])});
    Value* y = b.add("LayerNormalization", {sum, per_channel(in[5], sum, "gamma"), per_channel(in[6], sum, "beta")},
                     {{"epsilon", epsilon}});
    return {y, mask_lengths(b, in.optional(7), ids), sum};
  }

  /// How many tokens of each row the mask keeps; zeros without a mask.
  static Value* mask_lengths(Builder& b, Value* mask, Value* ids) {
    if (mask == nullptr) return b.add("Expand", {b.constant(Tensor::scalar(DType::kI32, 0)), b.size_of_axis(ids, 0)});
    require_shape(mask->fact, ids->fact.dims(), "the mask");
    return b.reduce("ReduceSum", b.cast(b.add("Equal", {mask, b.scalar_like(mask, 1)}), DType::kI32), {1}, false);
  }

  float epsilon;
};

struct ActivatedGroupNorm : Composite {
  explicit ActivatedGroupNorm(const Node& node)
      : attributes{{"num_groups", node.attributes.get<int64_t>("groups")},
                   {"epsilon", node.attributes.number("epsilon", 1e-5F)}},
        activation(node.attributes.integer("activation", 0)),
        channels_last(node.attributes.flag("channels_last", true)) {
    if (activation != 0 && activation != 1) fail("activation is {}, but must be 0 or 1", activation);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    require_rank(in[0]->fact, 4, "the input");
    const DType dtype = in[0]->fact.dtype;
    Value* y = channels_last ? b.transpose(in[0], {0, 3, 1, 2}) : in[0];
    y = b.add("GroupNormalization", {y, b.cast(in[1], dtype), b.cast(in[2], dtype)}, attributes);
    if (activation == 1) y = b.add("Swish", {y});
    return {channels_last ? b.transpose(y, {0, 2, 3, 1}) : y};
  }

  Attributes attributes;
  int64_t activation;
  bool channels_last;
};

}  // namespace

void register_fused_norms(Registry& registry) {
  registry.add<SkipNorm, true>("SkipLayerNormalization", 1, kMicrosoftDomain);
  registry.add<SkipNorm, false>("SkipSimplifiedLayerNormalization", 1, kMicrosoftDomain);
  registry.add<EmbedLayerNorm>("EmbedLayerNormalization", 1, kMicrosoftDomain);
  registry.add<ActivatedGroupNorm>("GroupNorm", 1, kMicrosoftDomain);
}

}  // namespace strop
