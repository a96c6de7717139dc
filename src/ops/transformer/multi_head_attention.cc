// com.microsoft's Attention, QAttention and MultiHeadAttention.

#include "ops/quantized/formulas.h"
#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

/// Index `i` of an axis, which goes.
Value* part_of(Builder& b, Value* x, int64_t axis, int64_t i) {
  return b.squeeze(b.slice(x, {i}, {i + 1}, {axis}), {axis});
}

struct MaskedAttention : Composite {
  explicit MaskedAttention(const Node& node)
      : heads(head_count(node, "num_heads")),
        causal(node.attributes.flag("unidirectional")),
        penalty(node.attributes.number("mask_filter_value", -10000)),
        options{.scale = custom_scale(node)} {
    refuse_additions(node, 10,
                     {"num_heads", "unidirectional", "mask_filter_value", "scale", "qkv_hidden_sizes", "do_rotary",
                      "rotary_embedding_dim", "past_present_share_buffer"});
    refuse_flag(node, "do_rotary");
    refuse_flag(node, "past_present_share_buffer");
  }

  /// `k` and `v` start with `past`, which like `mask` and `added` may be null.
  Attended attend_masked(Builder& b, Value* q, Value* k, Value* v, Value* past, Value* mask, Value* added) const {
    check_attention_operands(q->fact, k->fact, v->fact);
    require_shape(k->fact, {q->fact.dim(0), heads, k->fact.dim(2), q->fact.dim(3)}, "the key");
    ScoreBias bias(b, q, k);
    if (mask != nullptr) bias.keep(visible_keys(b, bias, mask, q), penalty);
    if (causal) {
      // A lone query sees every key, even where more than one is new.
      Value* lone = b.add("Equal", {length_of(b, q, 2), index_constant(b, 1)});
      Value* offset = past != nullptr ? length_of(b, past, 2) : index_constant(b, 0);
      bias.keep_window(b.add("Where", {lone, length_of(b, k, 2), offset}), -1, 0);
    }
    bias.add(added);
    AttentionOptions all = options;
    all.bias = bias.value();
    const auto [y, scores] = attend(b, q, k, v, all);
    return {merge_heads(b, y), scores};
  }

  /// A mask has a flag for each key, or for each query and key; or else each row's end, perhaps followed by its start.
  static Value* visible_keys(Builder& b, ScoreBias& bias, Value* mask, Value* q) {
    require_integer(mask->fact);
    const size_t rank = mask->fact.rank();
    if (rank == 2 || rank == 3) {
      return b.unsqueeze(b.add("Greater", {mask, b.scalar_like(mask, 0)}), rank == 2 ? Ints{1, 2} : Ints{1});
    }
    const Dim& batch = q->fact.dim(0);
    if (rank != 1 || !(may_equal(mask->fact.dim(0), batch) || may_equal(mask->fact.dim(0), batch * 2))) {
      fail("a mask of {} is not supported", describe(mask->fact));
    }
    if (mask->fact.dim(0) == batch) return bias.keys_before(mask);
    Value* rows = b.add("Reshape", {mask, b.concat({b.ints({-1}), b.size_of_axis(q, 0)}, 0)});
    rows = b.add("Pad", {rows, b.ints({0, 0, 1, 0})});  // Starts of 0, in case there are none.
    Value* before_end = bias.keys_before(part_of(b, rows, 0, 0));
    return b.add("And", {before_end, b.add("Not", {bias.keys_before(part_of(b, rows, 0, 1))})});
  }

  int64_t heads;
  bool causal;
  float penalty;
  AttentionOptions options;
};

/// Self-attention that includes the projection of its input.
struct ProjectedAttention : MaskedAttention {
  ProjectedAttention(const Node& node, bool is_quantized)
      : MaskedAttention(node),
        quantized(is_quantized),
        widths(node.attributes.integers("qkv_hidden_sizes")),
        wants_present(node.output(1) != nullptr) {
    if (!widths.empty() && widths.size() != 3) fail("qkv_hidden_sizes must have 3 elements");
    if (!quantized) refuse_input(node, 6, "past_sequence_length");
    if (node.inputs().size() > (quantized ? 9 : 7)) fail("it has more inputs than are supported");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    require_rank(in[0]->fact, 3, "the input");
    require_rank(in[1]->fact, 2, "the weights");
    const Dim width = in[1]->fact.dim(1);
    Value* projected = quantized ? project_codes(b, in) : b.add("MatMul", {in[0], in[1]});
    if (in.optional(2) != nullptr) {
      require_shape(in[2]->fact, {width}, "the bias");
      projected = b.add("Add", {projected, in[2]});
    }
    const std::vector<Value*> parts = b.split(projected, 2, widths.empty() ? Ints(3, head_size(width, 3)) : widths);
    Value* past = in.optional(quantized ? 8 : 4);
    if (past != nullptr) require_shape(past->fact, {2, Dim::unknown(), heads, Dim::unknown(), Dim::unknown()}, "past");
    Value* past_key = past != nullptr ? part_of(b, past, 0, 0) : nullptr;
    Value* q = split_heads(b, parts[0], heads);
    Value* k = after_past(b, past_key, split_heads(b, parts[1], heads));
    Value* v = after_past(b, past != nullptr ? part_of(b, past, 0, 1) : nullptr, split_heads(b, parts[2], heads));
    Value* mask = in.optional(quantized ? 5 : 3);
    Value* y = attend_masked(b, q, k, v, past_key, mask, quantized ? nullptr : in.optional(5)).output;
    if (!wants_present) return {y};
    return {y, b.concat({b.unsqueeze(k, {0}), b.unsqueeze(v, {0})}, 0)};
  }

  static Value* project_codes(Builder& b, Arguments in) {
    const Quantized x{in[0], per_tensor(b, in[3]), per_tensor(b, in.optional(6))};
    return b.cast(dequantized_product(b, x, {in[1], in[4], in.optional(7)}), in[3]->fact.dtype);
  }

  bool quantized;
  Ints widths;
  bool wants_present;
};

struct MultiHeadAttention : MaskedAttention {
  struct Heads {
    Value* q;
    Value* k;
    Value* v;
  };

  explicit MultiHeadAttention(const Node& node) : MaskedAttention(node) {
    refuse_input(node, 8, "past_sequence_length");
    refuse_input(node, 9, "cache_indirection");
    if (node.output(3) != nullptr) options.scores = AttentionOptions::Stage::kBiased;
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if ((in.optional(6) == nullptr) != (in.optional(7) == nullptr)) fail("past_key and past_value must come together");
    const Heads x = with_bias(b, in, arrange(b, in));
    Value* k = after_past(b, in.optional(6), x.k);
    Value* v = after_past(b, in.optional(7), x.v);
    const auto [y, scores] = attend_masked(b, x.q, k, v, in.optional(6), in.optional(4), in.optional(5));
    return {y, k, v, scores};
  }

  Heads arrange(Builder& b, Arguments in) const {
    const auto unpack = [&](Value* packed, int64_t i, int64_t count) {
      require_shape(packed->fact, {Dim::unknown(), Dim::unknown(), heads, count, Dim::unknown()}, "a packed input");
      return b.transpose(part_of(b, packed, 3, i), {0, 2, 1, 3});
    };
    if (in.optional(1) == nullptr) return {unpack(in[0], 0, 3), unpack(in[0], 1, 3), unpack(in[0], 2, 3)};
    Value* q = split_heads(b, in[0], heads);
    if (in.optional(2) == nullptr) return {q, unpack(in[1], 0, 2), unpack(in[1], 1, 2)};
    if (in[1]->fact.rank() == 4) return {q, in[1], in[2]};
    return {q, split_heads(b, in[1], heads), split_heads(b, in[2], heads)};
  }

  /// Keys and values that arrive by head come from a cache, and have had their bias.
  Heads with_bias(Builder& b, Arguments in, const Heads& x) const {
    if (in.optional(3) == nullptr) return x;
    require_rank(in[3]->fact, 1, "the bias");
    const auto width = [&](const Value* part) { return (part->fact.dim(3) * heads).value(); };
    const std::vector<Value*> biases = b.split(in[3], 0, {width(x.q), width(x.k), width(x.v)});
    const auto add = [&](Value* part, size_t i) { return b.add("Add", {part, b.reshape(biases[i], {heads, 1, -1})}); };
    if (in.optional(1) != nullptr && in[1]->fact.rank() == 4) return {add(x.q, 0), x.k, x.v};
    return {add(x.q, 0), add(x.k, 1), add(x.v, 2)};
  }
};

}  // namespace

void register_multi_head_attention(Registry& registry) {
  registry.add<ProjectedAttention, false>("Attention", 1, kMicrosoftDomain);
  registry.add<ProjectedAttention, true>("QAttention", 1, kMicrosoftDomain);
  registry.add<MultiHeadAttention>("MultiHeadAttention", 1, kMicrosoftDomain);
}

}  // namespace strop
