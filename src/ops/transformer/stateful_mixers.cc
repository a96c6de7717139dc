// The operators that mix a sequence through a state of fixed size.

#include <algorithm>
#include <cmath>

#include "base/cancel.h"
#include "base/convert.h"
#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

struct CausalConvWithState : Composite {
  explicit CausalConvWithState(const Node& node)
      : dilation(node.attributes.integer("dilation", 1)),
        swish(node.attributes.choice("activation", {"none", "silu", "swish"}) != 0) {
    if (dilation < 1) fail("dilation is {}, but must be positive", dilation);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const Fact& x = in[0]->fact;
    require_rank(x, 3, "the input");
    require_shape(in[1]->fact, {x.dim(1), 1, Dim::unknown()}, "the weight");
    const int64_t history = checked_mul(in[1]->fact.dim(2).value() - 1, dilation);
    if (history < 0) fail("the kernel is empty");
    Value* past = in.optional(3);
    if (past != nullptr) require_shape(past->fact, {x.dim(0), x.dim(1), history}, "past_state");
    Value* joined =
        past != nullptr ? after_past(b, past, in[0]) : b.add("Pad", {in[0], b.ints({0, 0, history, 0, 0, 0})});
    Value* state = b.add("Slice", {joined, b.size_of_axis(in[0], 2), b.ints({INT64_MAX}), b.ints({2})});
    if (x.dim(2) == 0) return {in[0], state};
    Value* y = b.add("Conv", {joined, in[1], in.optional(2)},
                     {{"group", in[1]->fact.dim(0).value()}, {"dilations", Ints{dilation}}});
    return {swish ? b.add("Swish", {y}) : y, state};
  }

  int64_t dilation;
  bool swish;
};

/// Each head keeps a `[key size, value size]` state. A token decays it, writes its key and value to it, and reads it
/// with its queries. `chunk_size` is a hint with no effect on the result.
struct LinearAttention : Operator {
  enum Input { kQuery, kKey, kValue, kPast, kDecay, kBeta };

  explicit LinearAttention(const Node& node)
      : query_heads(head_count(node, "q_num_heads")),
        key_heads(head_count(node, "kv_num_heads")),
        state_heads(node.attributes.flag("v_num_heads") ? head_count(node, "v_num_heads") : key_heads),
        output_heads(std::max(query_heads, state_heads)),
        scale(custom_scale(node)) {
    const int rule = node.attributes.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
    gated = rule == 0 || rule == 1;
    delta = rule == 0 || rule == 2;
    if (query_heads % key_heads != 0 || state_heads % key_heads != 0)
      fail("the heads must be multiples of kv_num_heads");
    if (node.attributes.flag("v_num_heads") && query_heads != key_heads)
      fail("v_num_heads needs one query for each key");
  }

  void infer(Facts in, std::span<Fact> out) const override {
    if (in.has(kDecay) != gated || in.has(kBeta) != delta) fail("decay and beta do not suit the update rule");
    if (out.size() < 2 || out.size() > 3) fail("it must have 2 or 3 outputs");
    for (size_t i = 0; i < in.size(); ++i) {
      if (in.has(i)) require_float(in[i]);
    }
    out[0].dtype = in[kQuery].dtype;
    for (Fact& state : out.subspan(1)) state.dtype = in[in.has(kPast) ? kPast : kQuery].dtype;
    require_rank(in[kQuery], 3, "the query");
    const Dim& batch = in[kQuery].dim(0);
    const Dim& length = in[kQuery].dim(1);
    const auto require_width = [&](Input i, const Dim& one, const Dim& other, std::string_view what) {
      if (in.has(i)) require_shape(in[i], {batch, length, may_equal(in[i].dim(-1), one) ? one : other}, what);
    };
    const Dim key_size = head_size(in[kQuery].dim(2), query_heads);
    const Dim value_size = head_size(in[kValue].dim(-1), state_heads);
    require_shape(in[kKey], {batch, length, key_size * key_heads}, "the key");
    require_shape(in[kValue], {batch, length, value_size * state_heads}, "the value");
    require_width(kDecay, state_heads, key_size * state_heads, "decay");
    require_width(kBeta, 1, state_heads, "beta");
    out[0].shape = {batch, length, value_size * output_heads};
    out[1].shape = {batch, state_heads, key_size, value_size};
    if (in.has(kPast)) require_shape(in[kPast], *out[1].shape, "past_state");
    if (out.size() == 3) out[2].shape = {batch, length, state_heads, key_size, value_size};
  }

  void reference(const Call& call) const override {
    const int64_t length = call.in[kQuery].dim(1);
    const size_t key_size = call.out[1].dim(2), value_size = call.out[1].dim(3), state_size = key_size * value_size;
    const auto read = [&](Input i) { return call.in.has(i) ? call.in[i].to_doubles() : std::vector<double>(); };
    const std::vector<double> q = read(kQuery), k = read(kKey), v = read(kValue), decay = read(kDecay),
                              beta = read(kBeta);
    Tensor states = call.in.has(kPast) ? Tensor::from_doubles(DType::kF64, call.out[1].shape(), read(kPast))
                                       : Tensor::zeros(DType::kF64, call.out[1].shape());
    const double factor = scale ? *scale : 1 / std::sqrt(static_cast<double>(key_size));
    const int64_t readers = output_heads / state_heads;
    std::vector<double> row(value_size);
    for (int64_t index = 0; index < call.out[1].dim(0) * state_heads; ++index) {
      const int64_t head = index % state_heads;
      const std::span<double> state = states.mutable_data<double>().subspan(index * state_size, state_size);
      const auto recall = [&](const double* key, double weight) {
        std::fill(row.begin(), row.end(), 0);
        for (size_t i = 0; i < key_size; ++i) {
          for (size_t j = 0; j < value_size; ++j) row[j] += weight * key[i] * state[i * value_size + j];
        }
      };
      for (int64_t token = index / state_heads * length; token < (index / state_heads + 1) * length; ++token) {
        check_cancelled();
        const int64_t slot = token * state_heads + head;
        const double* key = &k[(token * key_heads + head / (state_heads / key_heads)) * key_size];
        for (size_t i = 0; gated && i < key_size; ++i) {
          const double kept = std::exp(decay[call.in[kDecay].dim(2) == state_heads ? slot : slot * key_size + i]);
          for (double& element : state.subspan(i * value_size, value_size)) element *= kept;
        }
        if (delta) recall(key, 1);
        const double rate = delta ? beta[call.in[kBeta].dim(2) == 1 ? token : slot] : 1;
        for (size_t j = 0; j < value_size; ++j) row[j] = rate * (v[slot * value_size + j] - (delta ? row[j] : 0));
        for (size_t i = 0; i < key_size; ++i) {
          for (size_t j = 0; j < value_size; ++j) state[i * value_size + j] += key[i] * row[j];
        }
        if (call.out.size() == 3) store(state, call.out[2], slot);
        for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
          recall(&q[(token * query_heads + reader / (output_heads / query_heads)) * key_size], factor);
          store(row, call.out[0], token * output_heads + reader);
        }
      }
    }
    call.out[1] = states.cast(call.out[1].dtype());
  }

  Cost cost(Facts in, std::span<const Fact> out) const override {
    Cost cost = Operator::cost(in, out);
    const int64_t readers = output_heads / state_heads;
    const auto passes = static_cast<double>(1 + int{delta} + readers);
    cost.flops = 2 * passes * static_cast<double>((out[1].size() * in[kQuery].dim(1)).value());
    return cost;
  }

  /// Writes the `index`th run of this length.
  static void store(std::span<const double> values, Tensor& to, int64_t index) {
    narrow(values.data(), values.size(), to.dtype(), to.mutable_bytes() + index * values.size() * size_of(to.dtype()));
  }

  int64_t query_heads;
  int64_t key_heads;
  int64_t state_heads;
  int64_t output_heads;
  std::optional<float> scale;
  bool gated;
  bool delta;
};

}  // namespace

void register_stateful_mixers(Registry& registry) {
  registry.add<CausalConvWithState>("CausalConvWithState", 27);
  registry.add<LinearAttention>("LinearAttention", 27);
}

}  // namespace strop
