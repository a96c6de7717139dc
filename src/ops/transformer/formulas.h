#pragma once

#include <limits>
#include <optional>

#include "ops/composite.h"
#include "ops/quantized/formulas.h"

namespace strop {

/// A required attribute that counts heads.
int64_t head_count(const Node& node, std::string_view name);
/// The size of each of `heads` equal parts of `width`. Throws `Unknown` unless that is a constant.
int64_t head_size(const Dim& width, int64_t heads);
/// The attribute `scale`, unless it is absent or 0.
std::optional<float> custom_scale(const Node& node);
/// These two fail on a feature that the node asks for and Strop lacks.
void refuse_input(const Node& node, size_t index, std::string_view name);
void refuse_flag(const Node& node, std::string_view name);
/// com.microsoft's operators gain attributes and inputs without a new version, so this fails on any beyond those given.
void refuse_additions(const Node& node, size_t inputs, std::initializer_list<std::string_view> attributes);

/// The size of an axis as a scalar, and the vector 0, 1, ... of that length.
Value* length_of(Builder& b, Value* x, int64_t axis);
Value* positions_along(Builder& b, Value* x, int64_t axis);
/// f16 and bf16 as f32, for a formula that must round only once.
Value* widened(Builder& b, Value* x);
/// Pads or crops the end of the last axis to `length`, a vector of one element.
Value* fit_last_axis(Builder& b, Value* x, Value* length, double fill);

/// Between `[batch, length, heads * size]` and `[batch, heads, length, size]`.
Value* split_heads(Builder& b, Value* x, int64_t heads);
Value* merge_heads(Builder& b, Value* x);
/// `x` after `past`, which may be null, along the length.
Value* after_past(Builder& b, Value* past, Value* x);

/// Turns pairs of the leading elements of the last axis by the angles whose cosines and sines are given. A pair is two
/// neighbours if `interleaved`, and otherwise one element from each half.
Value* rotate(Builder& b, Value* x, Value* cos, Value* sin, bool interleaved);
/// Rotates `[batch, heads, length, size]` by the rows of two tables that `[batch or 1, length]` positions pick.
Value* rotate_at(Builder& b, Value* x, Value* cos_table, Value* sin_table, Value* positions, bool interleaved);

/// What is added to the scores `[batch, heads, queries, keys]` before the softmax, built up term by term.
class ScoreBias {
 public:
  ScoreBias(Builder& b, Value* q, Value* k) : b_(b), q_(q), k_(k) {}

  /// Null if there is no term.
  Value* value() const { return bias_; }
  /// `term` may be null.
  void add(Value* term);
  /// Adds `penalty` wherever the bool `visible` is false.
  void keep(Value* visible, double penalty = -std::numeric_limits<double>::infinity());
  /// Query `i` stands at key position `offset + i`, and sees `before` keys before that and `after` keys after it. A
  /// negative count is no limit. `offset` is null for 0, a scalar or `[batch, 1, 1, 1]`.
  void keep_window(Value* offset, int64_t before, int64_t after);
  /// Whether each key lies before the `[batch]` lengths.
  Value* keys_before(Value* lengths);

 private:
  Builder& b_;
  Value* q_;
  Value* k_;
  Value* bias_ = nullptr;
};

// In what follows, `q` is `[batch, heads, queries, size]`, and `k` and `v` are `[batch, key heads, keys, size]`. Each
// key head serves a run of neighbouring query heads.

void check_attention_operands(const Fact& q, const Fact& k, const Fact& v);
/// The scale is by default one over the square root of the head size.
Value* attention_scores(Builder& b, Value* q, Value* k, std::optional<float> scale);
Value* weighted_values(Builder& b, Value* weights, Value* v);

struct AttentionOptions {
  enum class Stage { kProduct, kCapped, kBiased, kWeights };

  std::optional<float> scale;
  /// Scores are squashed to within this, if it is positive.
  float softcap = 0;
  /// Undefined for the operands' type.
  DType softmax_dtype = DType::kUndefined;
  Value* bias = nullptr;
  /// A query whose every key is hidden gives zeros, not NaN.
  bool may_hide_all = false;
  /// For each head, the score of one more key, whose value is zero.
  Value* sink = nullptr;
  /// The stage whose scores are wanted as well.
  std::optional<Stage> scores;
};

struct Attended {
  Value* output;
  Value* scores = nullptr;
};

Attended attend(Builder& b, Value* q, Value* k, Value* v, const AttentionOptions& options);

}  // namespace strop
