#include "ops/transformer/formulas.h"

#include <algorithm>
#include <cmath>

namespace strop {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Gives each key head an axis of its own query heads, so that keys and values broadcast and are not copied.
class HeadGroups {
 public:
  HeadGroups(Builder& b, const Value* by_query, const Value* by_key) : b_(b) {
    const Dim& heads = by_query->fact.dim(1);
    const Dim& groups = by_key->fact.dim(1);
    if (heads == groups) return;
    members_ = head_size(heads, groups.value());
    groups_ = groups.value();
  }

  /// For a tensor of rank 4 whose axis 1 holds all query heads, or broadcasts.
  Value* of_queries(Value* x) const {
    if (members_ == 1) return x;
    const bool shared = x->fact.dim(1).value() == 1;
    x = b_.unsqueeze(x, {2});
    return shared ? x : b_.reshape(x, {0, groups_, members_, 0, 0});
  }
  Value* of_keys(Value* x) const { return members_ == 1 ? x : b_.unsqueeze(x, {2}); }
  Value* merged(Value* x) const {
    return members_ == 1 ? x : b_.squeeze(b_.reshape(x, {0, groups_ * members_, 1, 0, 0}), {2});
  }

 private:
  Builder& b_;
  int64_t groups_ = 1;
  int64_t members_ = 1;
};

float resolve_scale(const Value* q, std::optional<float> scale) {
  return scale ? *scale : static_cast<float>(1 / std::sqrt(static_cast<double>(q->fact.dim(3).value())));
}

Value* with_rank_four(Builder& b, Value* x) {
  Ints axes;
  while (axes.size() + x->fact.rank() < 4) axes.push_back(std::ssize(axes));
  return b.unsqueeze(x, axes);
}

Value* attend_in_one_step(Builder& b, Value* q, Value* k, Value* v, const AttentionOptions& options) {
  const HeadGroups groups(b, q, k);
  const std::vector<Value*> inputs = {groups.of_queries(q), groups.of_keys(b.transpose(k, {0, 1, 3, 2})),
                                      groups.of_keys(v),
                                      options.bias ? groups.of_queries(with_rank_four(b, options.bias)) : nullptr};
  const NodeInfo info{
      .op_type = "ScaledAttention",
      .domain = std::string(kStropDomain),
      .attributes = {{"scale", resolve_scale(q, options.scale)}, {"nan_to_zero", int64_t{options.may_hide_all}}}};
  return groups.merged(b.add_node(info, inputs, 1).output());
}

Value* softmax_with_sink(Builder& b, Value* scores, Value* sink) {
  if (sink == nullptr) return b.add("Softmax", {scores});
  Value* column_shape = b.concat({b.slice(b.add("Shape", {scores}), {0}, {3}, {0}), b.ints({1})}, 0);
  Value* column = b.add("Expand", {b.reshape(b.cast(sink, scores->fact.dtype), {-1, 1, 1}), column_shape});
  return b.slice(b.add("Softmax", {b.concat({scores, column}, 3)}), {0}, {-1}, {3});
}

}  // namespace

int64_t head_count(const Node& node, std::string_view name) {
  const int64_t count = node.attributes.get<int64_t>(name);
  if (count < 1 || count > INT32_MAX) fail("{} is {}, which is out of range", name, count);
  return count;
}

int64_t head_size(const Dim& width, int64_t heads) {
  const int64_t total = width.value();
  if (heads < 1 || total < heads || total % heads != 0) fail("{} does not divide among {} heads", total, heads);
  return total / heads;
}

std::optional<float> custom_scale(const Node& node) {
  const float scale = node.attributes.number("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

void refuse_input(const Node& node, size_t index, std::string_view name) {
  if (node.input(index) != nullptr) fail("the input {} is not supported", name);
}

void refuse_flag(const Node& node, std::string_view name) {
  if (node.attributes.flag(name)) fail("the attribute {} is not supported", name);
}

void refuse_additions(const Node& node, size_t inputs, std::initializer_list<std::string_view> attributes) {
  for (size_t i = inputs; i < node.inputs().size(); ++i) refuse_input(node, i, std::to_string(i));
  for (const Attribute& attribute : node.attributes) {
    if (std::ranges::count(attributes, attribute.name) == 0) fail("the attribute {} is not supported", attribute.name);
  }
}

Value* length_of(Builder& b, Value* x, int64_t axis) { return b.squeeze(b.size_of_axis(x, axis), {0}); }

Value* positions_along(Builder& b, Value* x, int64_t axis) {
  return b.add("Range", {index_constant(b, 0), length_of(b, x, axis), index_constant(b, 1)});
}

Value* widened(Builder& b, Value* x) {
  require_float(x->fact);
  if (x->fact.dtype == DType::kUndefined) throw Unknown{};
  return x->fact.dtype == DType::kF64 ? x : b.cast(x, DType::kF32);
}

Value* fit_last_axis(Builder& b, Value* x, Value* length, double fill) {
  if (length->fact.has_elements() && length->fact.elements()[0] == x->fact.dim(-1)) return x;
  Value* amounts = b.concat({b.ints({0}), b.add("Sub", {length, b.size_of_axis(x, -1)})}, 0);
  return b.add("Pad", {x, amounts, b.scalar_like(x, fill), b.ints({-1})});
}

Value* split_heads(Builder& b, Value* x, int64_t heads) {
  require_rank(x->fact, 3, "an operand whose heads are side by side");
  return b.transpose(b.reshape(x, {0, 0, heads, head_size(x->fact.dim(2), heads)}), {0, 2, 1, 3});
}

Value* merge_heads(Builder& b, Value* x) {
  const Dim width = x->fact.dim(1) * x->fact.dim(3);
  return b.reshape(b.transpose(x, {0, 2, 1, 3}), {0, 0, width.is_constant() ? width.value() : -1});
}

Value* after_past(Builder& b, Value* past, Value* x) { return past != nullptr ? b.concat({past, x}, 2) : x; }

Value* rotate(Builder& b, Value* x, Value* cos, Value* sin, bool interleaved) {
  require_float(x->fact);
  const int64_t size = x->fact.dim(-1).value();
  const int64_t pairs = cos->fact.dim(-1).value();
  if (pairs < 1 || pairs > size / 2) fail("{} angles do not fit a head of size {}", pairs, size);
  require_shape(sin->fact, cos->fact.dims(), "the sines");
  const int64_t step = interleaved ? 2 : 1;
  Value* real = b.slice(x, {0}, {pairs * step}, {-1}, {step});
  Value* imaginary = b.slice(x, {interleaved ? 1 : pairs}, {2 * pairs}, {-1}, {step});
  require_broadcasts_to(cos->fact, real->fact.dims(), "the cosines");
  std::vector<Value*> parts = {b.add("Sub", {b.add("Mul", {real, cos}), b.add("Mul", {imaginary, sin})}),
                               b.add("Add", {b.add("Mul", {real, sin}), b.add("Mul", {imaginary, cos})})};
  if (interleaved) {
    Ints shape(x->fact.rank(), 0);
    shape.back() = 2 * pairs;
    parts = {b.reshape(b.concat({b.unsqueeze(parts[0], {-1}), b.unsqueeze(parts[1], {-1})}, -1), shape)};
  }
  if (2 * pairs < size) parts.push_back(b.slice(x, {2 * pairs}, {size}, {-1}));
  return b.concat(parts, -1);
}

Value* rotate_at(Builder& b, Value* x, Value* cos_table, Value* sin_table, Value* positions, bool interleaved) {
  require_rank(positions->fact, 2, "position_ids");
  const auto rows = [&](Value* table) {
    require_rank(table->fact, 2, "a table of angles");
    return b.unsqueeze(b.add("Gather", {table, positions}), {1});
  };
  Value* cos = rows(cos_table);
  return rotate(b, x, cos, rows(sin_table), interleaved);
}

void ScoreBias::add(Value* term) {
  if (term == nullptr) return;
  require_numeric(term->fact);
  const Fact& q = q_->fact;
  require_broadcasts_to(term->fact, {q.dim(0), q.dim(1), q.dim(2), k_->fact.dim(2)}, "a mask or bias");
  term = b_.cast(term, q.dtype);
  bias_ = bias_ != nullptr ? b_.add("Add", {bias_, term}) : term;
}

void ScoreBias::keep(Value* visible, double penalty) {
  add(b_.add("Where", {visible, b_.scalar_like(q_, 0), b_.scalar_like(q_, penalty)}));
}

void ScoreBias::keep_window(Value* offset, int64_t before, int64_t after) {
  if (before < 0 && after < 0) return;
  Value* queries = b_.unsqueeze(positions_along(b_, q_, 2), {1});
  if (offset != nullptr) queries = b_.add("Add", {queries, offset});
  Value* keys = positions_along(b_, k_, 2);
  const auto moved = [&](int64_t by) { return by == 0 ? queries : b_.add("Add", {queries, index_constant(b_, by)}); };
  constexpr int64_t kFar = INT64_MAX / 2;  // Past any key, and safe to add to a position.
  if (before >= 0) keep(b_.add("GreaterOrEqual", {keys, moved(-std::min(before, kFar))}));
  if (after >= 0) keep(b_.add("LessOrEqual", {keys, moved(std::min(after, kFar))}));
}

Value* ScoreBias::keys_before(Value* lengths) {
  require_integer(lengths->fact);
  require_shape(lengths->fact, {q_->fact.dim(0)}, "the lengths of the keys");
  return b_.add("Less", {positions_along(b_, k_, 2), b_.unsqueeze(b_.cast(lengths, DType::kI64), {1, 2, 3})});
}

void check_attention_operands(const Fact& q, const Fact& k, const Fact& v) {
  require_float(q);
  require_same_dtype(q, k);
  require_float(v);
  require_rank(q, 4, "the query");
  require_rank(k, 4, "the key");
  require_rank(v, 4, "the value");
  require_shape(k, {q.dim(0), k.dim(1), k.dim(2), q.dim(3)}, "the key");
  require_shape(v, {q.dim(0), k.dim(1), k.dim(2), v.dim(3)}, "the value");
}

Value* attention_scores(Builder& b, Value* q, Value* k, std::optional<float> scale) {
  const HeadGroups groups(b, q, k);
  // Half of the scale goes on each side, which keeps the product of 16-bit floats in range.
  const float factor = resolve_scale(q, scale);
  const double root = std::sqrt(std::abs(static_cast<double>(factor)));
  q = groups.of_queries(b.add("Mul", {q, b.scalar_like(q, std::copysign(root, factor))}));
  k = groups.of_keys(b.transpose(b.add("Mul", {k, b.scalar_like(k, root)}), {0, 1, 3, 2}));
  return groups.merged(b.add("MatMul", {q, k}));
}

Value* weighted_values(Builder& b, Value* weights, Value* v) {
  const HeadGroups groups(b, weights, v);
  Value* grouped = groups.of_queries(weights);
  return groups.merged(b.add("MatMul", {grouped, groups.of_keys(b.cast(v, weights->fact.dtype))}));
}

Attended attend(Builder& b, Value* q, Value* k, Value* v, const AttentionOptions& options) {
  check_attention_operands(q->fact, k->fact, v->fact);
  const DType dtype = q->fact.dtype;
  const DType softmax_dtype = options.softmax_dtype != DType::kUndefined ? options.softmax_dtype : dtype;
  if (!(options.softcap > 0) && options.sink == nullptr && !options.scores && softmax_dtype == dtype) {
    return {attend_in_one_step(b, q, k, b.cast(v, dtype), options)};
  }
  Value* const product = attention_scores(b, q, k, options.scale);
  Value* capped = product;
  if (options.softcap > 0) {
    Value* cap = b.scalar_like(product, options.softcap);
    capped = b.add("Mul", {b.add("Tanh", {b.add("Div", {product, cap})}), cap});
  }
  Value* const biased = options.bias != nullptr ? b.add("Add", {capped, options.bias}) : capped;
  Value* weights = b.cast(softmax_with_sink(b, b.cast(biased, softmax_dtype), options.sink), dtype);
  if (options.may_hide_all) {
    Value* hidden = b.add("Equal", {b.reduce("ReduceMax", biased, {-1}, true), b.scalar_like(biased, -kInfinity)});
    weights = b.add("Where", {hidden, b.scalar_like(weights, 0), weights});
  }
  Value* const stages[] = {product, capped, biased, weights};
  return {weighted_values(b, weights, v), options.scores ? stages[static_cast<int>(*options.scores)] : nullptr};
}

}  // namespace strop
