// ONNX's own Attention and FlexAttention.

#include <functional>

#include "ops/evaluate.h"
#include "ops/infer.h"
#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

AttentionOptions shared_options(const Node& node) {
  AttentionOptions options;
  if (node.attributes.has("scale")) options.scale = node.attributes.get<float>("scale");
  if (node.attributes.has("softmax_precision")) {
    options.softmax_dtype = dtype_from_onnx(node.attributes.get<int64_t>("softmax_precision"));
    if (!is_float(options.softmax_dtype)) fail("softmax_precision must be a float type");
  }
  return options;
}

struct Attention : Composite {
  explicit Attention(const Node& node)
      : options(shared_options(node)),
        query_heads(node.attributes.integer("q_num_heads", 0)),
        key_heads(node.attributes.integer("kv_num_heads", 0)),
        keys_before(node.attributes.integer("left_window_size", -1)),
        keys_after(node.attributes.integer("right_window_size", -1)) {
    if (keys_before < -1 || keys_after < -1) fail("a window size must be -1 or more");
    if (node.attributes.flag("is_causal")) keys_after = 0;
    options.softcap = node.attributes.number("softcap", 0);
    const int64_t stage = node.attributes.integer("qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3) fail("qk_matmul_output_mode is {}, but must be from 0 to 3", stage);
    if (node.output(3) != nullptr) options.scores = static_cast<AttentionOptions::Stage>(stage);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* const past = in.optional(4);
    Value* const lengths = in.optional(6);
    if ((past == nullptr) != (in.optional(5) == nullptr)) fail("past_key and past_value must come together");
    if (past != nullptr && lengths != nullptr) fail("nonpad_kv_seqlen cannot go with past_key");
    const bool flat = in[0]->fact.rank() == 3;
    if (flat && (query_heads < 1 || key_heads < 1)) fail("inputs of rank 3 need q_num_heads and kv_num_heads");
    Value* q = flat ? split_heads(b, in[0], query_heads) : in[0];
    Value* k = after_past(b, past, flat ? split_heads(b, in[1], key_heads) : in[1]);
    Value* v = after_past(b, in.optional(5), flat ? split_heads(b, in[2], key_heads) : in[2]);
    check_attention_operands(q->fact, k->fact, v->fact);

    ScoreBias bias(b, q, k);
    if (Value* mask = in.optional(3)) add_mask(b, bias, mask, q, k);
    Value* offset = past != nullptr ? length_of(b, past, 2) : nullptr;
    if (lengths != nullptr) {
      bias.keep(bias.keys_before(lengths));
      offset = b.add("Sub", {b.unsqueeze(lengths, {1, 2, 3}), length_of(b, q, 2)});
    }
    bias.keep_window(offset, keys_before, keys_after);

    AttentionOptions all = options;
    all.bias = bias.value();
    all.may_hide_all = in.optional(3) != nullptr || lengths != nullptr || keys_before >= 0;
    const auto [y, scores] = attend(b, q, k, v, all);
    return {flat ? merge_heads(b, y) : y, k, v, scores};
  }

  /// A mask that is shorter than the keys hides the rest.
  static void add_mask(Builder& b, ScoreBias& bias, Value* mask, Value* q, Value* k) {
    constexpr double kHidden = -std::numeric_limits<double>::infinity();
    require_numeric(mask->fact);
    if (mask->fact.dtype == DType::kUndefined) throw Unknown{};
    if ((k->fact.dim(2) - mask->fact.dim(-1)).upper_bound() < 0) fail("attn_mask is longer than the keys");
    mask = mask->fact.dtype == DType::kBool ? b.add("Where", {mask, b.scalar_like(q, 0), b.scalar_like(q, kHidden)})
                                            : b.cast(mask, q->fact.dtype);
    bias.add(fit_last_axis(b, mask, b.size_of_axis(k, 2), kHidden));
  }

  AttentionOptions options;
  int64_t query_heads;
  int64_t key_heads;
  int64_t keys_before;
  int64_t keys_after;
};

std::shared_ptr<Graph> modifier(const Node& node, std::string_view name) {
  if (!node.attributes.has(name)) return nullptr;
  const auto& body = node.attributes.get<std::shared_ptr<Graph>>(name);
  if (body->inputs().size() != 1 || body->outputs().size() != 1) fail("{} must have one input and one output", name);
  return body;
}

/// Evaluates a formula of one or two tensors.
Tensor compute(std::vector<Tensor> inputs, const std::function<Value*(Builder&, Arguments)>& formula) {
  Graph graph;
  for (const Tensor& input : inputs) graph.add_input({.declared = Fact::of(input).type()});
  Builder builder(graph, nullptr, kNewestOpset);
  graph.add_output({}, formula(builder, Arguments(graph.inputs())));
  return interpret(graph, std::move(inputs))[0];
}

/// With a subgraph that changes the scores or the weights, it runs in steps round that graph and is never inlined.
struct FlexAttention : Composite {
  explicit FlexAttention(const Node& node)
      : options(shared_options(node)), on_scores(modifier(node, "score_mod")), on_weights(modifier(node, "prob_mod")) {
    data_dependent = !node.subgraphs().empty();
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    if (data_dependent) throw Unknown{};
    AttentionOptions all = options;
    all.softmax_dtype = softmax_dtype(in[0]->fact.dtype);
    return {attend(b, in[0], in[1], in[2], all).output};
  }

  void infer(Facts in, std::span<Fact> out) const override {
    if (!data_dependent) return Composite::infer(in, out);
    for (Graph* body : {on_scores.get(), on_weights.get()}) {
      if (body == nullptr) continue;
      body->inputs()[0]->fact = {softmax_dtype(in[0].dtype), unknown_dims(4)};
      strop::infer(*body);
    }
    out[0].dtype = in[0].dtype;
    check_attention_operands(in[0], in[1], in[2]);
    out[0].shape = {in[0].dim(0), in[0].dim(1), in[0].dim(2), in[2].dim(3)};
  }

  void reference(const Call& call) const override {
    if (!data_dependent) return Composite::reference(call);
    check_attention_operands(Fact::of(call.in[0]), Fact::of(call.in[1]), Fact::of(call.in[2]));
    const DType dtype = call.in[0].dtype();
    const auto modified = [&](const Graph* body, Tensor x) {
      if (body == nullptr) return x;
      const Tensor y = call.subgraphs->run(*body, {x})[0];
      if (y.dtype() != x.dtype() || y.shape() != x.shape())
        fail("a subgraph turned {} into {}", describe(x), describe(y));
      return y;
    };
    const Tensor scores = compute({call.in[0], call.in[1]}, [&](Builder& b, Arguments in) {
      return b.cast(attention_scores(b, in[0], in[1], options.scale), softmax_dtype(dtype));
    });
    const Tensor weights = compute({modified(on_scores.get(), scores)},
                                   [](Builder& b, Arguments in) { return b.add("Softmax", {in[0]}); });
    call.out[0] = compute({modified(on_weights.get(), weights), call.in[2]},
                          [&](Builder& b, Arguments in) { return b.cast(weighted_values(b, in[0], in[1]), dtype); });
  }

  DType softmax_dtype(DType operands) const {
    if (options.softmax_dtype != DType::kUndefined) return options.softmax_dtype;
    return operands == DType::kF16 || operands == DType::kBF16 ? DType::kF32 : operands;
  }

  AttentionOptions options;
  std::shared_ptr<Graph> on_scores;
  std::shared_ptr<Graph> on_weights;
};

}  // namespace

void register_attention(Registry& registry) {
  registry.add<Attention>("Attention", 23);
  registry.add<FlexAttention>("FlexAttention", 1, "ai.onnx.preview");
}

}  // namespace strop
