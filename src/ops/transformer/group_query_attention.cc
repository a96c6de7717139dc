#include <algorithm>
#include <cstring>

#include "ops/indexing.h"
#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

struct GroupQueryAttention : Composite {
  explicit GroupQueryAttention(const Node& node)
      : heads(head_count(node, "num_heads")),
        key_heads(head_count(node, "kv_num_heads")),
        window(node.attributes.integer("local_window_size", -1)),
        causal(node.attributes.flag("causal", true)),
        rotary(node.attributes.flag("do_rotary")),
        interleaved(node.attributes.flag("rotary_interleaved")),
        smooth(node.attributes.integer("smooth_softmax", 0) == 1),
        query_epsilon(node.attributes.number("q_norm_epsilon", node.attributes.number("qk_norm_epsilon", 1e-6F))),
        key_epsilon(node.attributes.number("k_norm_epsilon", node.attributes.number("qk_norm_epsilon", 1e-6F))),
        options{.scale = custom_scale(node), .softcap = node.attributes.number("softcap", 0)} {
    sizing_inputs = 1U << 6;
    refuse_additions(node, 17,
                     {"num_heads", "kv_num_heads", "local_window_size", "causal", "do_rotary", "rotary_interleaved",
                      "smooth_softmax", "q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon", "scale", "softcap",
                      "qk_output", "sliding_window_cache", "kv_cache_bit_width", "k_quant_type", "v_quant_type"});
    if (window == 0 || window < -1 || (window > 0 && !causal)) fail("local_window_size cannot be {} here", window);
    for (const char* name : {"qk_output", "sliding_window_cache", "kv_cache_bit_width"}) refuse_flag(node, name);
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      if (node.attributes.text(name, "NONE") != "NONE") fail("a quantised cache is not supported");
    }
    refuse_input(node, 12, "k_scale");
    refuse_input(node, 13, "v_scale");
    refuse_input(node, 16, "query_seqlens");
    if (node.output(3) != nullptr) fail("the output output_qk is not supported");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const std::vector<Value*> operands = unpack(b, in);
    Value* q = normalized(b, split_heads(b, operands[0], heads), in.optional(14), query_epsilon);
    Value* k = normalized(b, split_heads(b, operands[1], key_heads), in.optional(15), key_epsilon);
    Value* v = split_heads(b, operands[2], key_heads);
    check_attention_operands(q->fact, k->fact, v->fact);
    require_shape(k->fact, {q->fact.dim(0), key_heads, q->fact.dim(2), q->fact.dim(3)}, "the key");

    require_integer(in[5]->fact);
    require_integer(in[6]->fact);
    Value* total = b.cast(b.reshape(in[6], {}), DType::kI64);
    Value* lengths = b.add("Add", {b.cast(b.reshape(in[5], {-1}), DType::kI64), index_constant(b, 1)});
    // A row of a first prompt may be padded on the right, and so be shorter than the queries.
    Value* starts = b.add("Max", {b.add("Sub", {lengths, length_of(b, q, 2)}), index_constant(b, 0)});
    if (rotary) {
      Value* positions = in.optional(9);
      if (positions == nullptr) positions = b.add("Add", {b.unsqueeze(starts, {1}), positions_along(b, q, 2)});
      q = rotate_at(b, q, in[7], in[8], positions, interleaved);
      k = rotate_at(b, k, in[7], in[8], positions, interleaved);
    }
    const auto extend = [&](Value* fresh, Value* past) {
      const std::vector<Value*> inputs = {fresh, starts, total, past};
      return b.add_node({.op_type = "ExtendCache", .domain = std::string(kStropDomain)}, inputs, 1).output();
    };
    k = extend(k, in.optional(3));
    v = extend(v, in.optional(4));

    ScoreBias bias(b, q, k);
    bias.keep(bias.keys_before(lengths));
    if (causal) bias.keep_window(b.unsqueeze(starts, {1, 2, 3}), window > 0 ? window - 1 : -1, 0);
    if (in.optional(10) != nullptr) bias.add(fit_last_axis(b, in[10], b.size_of_axis(k, 2), 0));
    AttentionOptions all = options;
    all.bias = bias.value();
    all.may_hide_all = true;
    if (in.optional(11) != nullptr) require_shape(in[11]->fact, {heads}, "head_sink");
    all.sink = in.optional(11) == nullptr && smooth ? b.scalar_like(q, 0) : in.optional(11);
    return {merge_heads(b, attend(b, q, k, v, all).output), k, v};
  }

  /// Query, key and value, which may all be in the first input.
  std::vector<Value*> unpack(Builder& b, Arguments in) const {
    if (in.optional(1) != nullptr || in.optional(2) != nullptr) return {in[0], in[1], in[2]};
    const int64_t size = head_size(in[0]->fact.dim(-1), heads + 2 * key_heads);
    return b.split(in[0], -1, {heads * size, key_heads * size, key_heads * size});
  }

  static Value* normalized(Builder& b, Value* x, Value* gain, float epsilon) {
    return gain != nullptr ? b.add("RMSNormalization", {x, gain}, {{"epsilon", epsilon}}) : x;
  }

  int64_t heads;
  int64_t key_heads;
  /// How many keys a query sees, its own included; -1 for all.
  int64_t window;
  bool causal;
  bool rotary;
  bool interleaved;
  bool smooth;
  float query_epsilon;
  float key_epsilon;
  AttentionOptions options;
};

}  // namespace

ExtendCache::ExtendCache(const Node& /*node*/) { sizing_inputs = 1U << 2; }

void ExtendCache::infer(Facts in, std::span<Fact> out) const {
  require_float(in[0]);
  require_integer(in[1]);
  require_integer(in[2]);
  out[0].dtype = in[0].dtype;
  require_rank(in[0], 4, "the new entries");
  require_rank(in[2], 0, "total_sequence_length");
  Dims dims = in[0].dims();
  require_shape(in[1], {dims[0]}, "seqlens_k");
  dims[2] = in[2].elements()[0];
  if (in.has(3)) {
    require_same_dtype(in[0], in[3]);
    require_shape(in[3], {dims[0], dims[1], Dim::unknown(), dims[3]}, "the cache");
    dims[2] = max(dims[2], in[3].dim(2));
  }
  out[0].shape = dims;
}

void ExtendCache::check_start(int64_t start, int64_t added, int64_t past_length, int64_t length) {
  if (start < 0 || start > past_length || added > length - start) {
    fail("seqlens_k puts {} entries after {}, but the cache grows from {} to {}", added, start, past_length, length);
  }
}

void ExtendCache::reference(const Call& call) const {
  const Tensor& fresh = call.in[0];
  Tensor& cache = call.out[0];
  const Ints starts = call.in[1].to_ints();
  const int64_t heads = cache.dim(1), length = cache.dim(2), added = fresh.dim(2);
  const int64_t past_length = call.in.has(3) ? call.in[3].dim(2) : 0;
  const size_t entry = cache.dim(3) * size_of(cache.dtype());
  for (int64_t row = 0; row < cache.dim(0) * heads; ++row) {
    const int64_t start = starts[row / heads];
    check_start(start, added, past_length, length);
    std::byte* to = cache.mutable_bytes() + row * length * entry;
    if (start > 0) to = std::copy_n(call.in[3].bytes() + row * past_length * entry, start * entry, to);
    to = std::copy_n(fresh.bytes() + row * added * entry, added * entry, to);
    std::memset(to, 0, (length - start - added) * entry);
  }
}

void register_group_query_attention(Registry& registry) {
  registry.add<ExtendCache>("ExtendCache", 1, kStropDomain);
  registry.add<GroupQueryAttention>("GroupQueryAttention", 1, kMicrosoftDomain);
}

}  // namespace strop
