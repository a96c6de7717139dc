// softmax(q @ kt * scale + mask) @ v, however the scales and masks are spread, and whatever made the heads.

#include <algorithm>
#include <cmath>

#include "ops/reduction.h"
#include "rewrite/queries.h"
#include "rewrite/ranges.h"
#include "rewrite/rules/rules.h"
#include "rewrite/sizes.h"

namespace strop {
namespace {

constexpr int kMostSteps = 8;
/// Adding a number this low to a score gives the number itself, as filling the score with it does.
constexpr double kAbsorbingFill = -1e20;

/// Takes a constant factor off `value`, as long as nothing else reads the product.
bool peel_scale(Value*& value, double& scale) {
  const Node* node = private_producer(value);
  if (node == nullptr || !is_one_of(*node, {"Mul", "Div"})) return false;
  for (size_t side = node->is("Mul") ? 0 : 1; side < 2; ++side) {
    const std::optional<double> factor = scalar_of(node->input(side));
    if (!factor || !std::isnormal(*factor) || !never_widens(node->input(side), node->input(1 - side))) continue;
    scale *= node->is("Mul") ? *factor : 1 / *factor;
    value = node->input(1 - side);
    return true;
  }
  return false;
}

/// One thing that is done to the scores on their way to the Softmax.
struct Mask {
  /// What is added, or the condition of a Where.
  Value* value;
  /// The factor that is applied after it.
  double scale;
  /// For a Where: what replaces a score, and for which condition.
  std::optional<double> fill;
  bool fills_where_true = false;
  /// Whether it applies to the scores with their first axis split in two.
  bool is_regrouped = false;
};

struct Scores {
  Value* q = nullptr;
  Value* kt = nullptr;
  Value* product = nullptr;
  double scale = 1;
  std::vector<Mask> masks;
  /// The scores with their first axis split in two, as windowed attention does to mask each window.
  Value* regrouped = nullptr;
};

bool splits_first_axis(const Value* flat, const Value* grouped) {
  const Dims& few = flat->fact.dims();
  const Dims& many = grouped->fact.dims();
  return few.size() >= 3 && many.size() == few.size() + 1 && std::equal(few.begin() + 1, few.end(), many.begin() + 2);
}

/// Follows `value` back to the product of queries and keys. `scores` holds what was passed so far.
std::optional<Scores> trace_scores(Value* value, Scores scores, bool is_regrouped, int steps) {
  while (peel_scale(value, scores.scale) && steps < kMostSteps) ++steps;
  const Node* node = private_producer(value);
  if (node == nullptr || steps >= kMostSteps || value->uses().size() != 1) return std::nullopt;
  if (node->is("MatMul") && !is_regrouped) {
    scores.product = value;
    scores.q = node->input(0);
    scores.kt = node->input(1);
    for (Value** operand : {&scores.q, &scores.kt}) {
      for (int i = 0; i < kMostSteps && peel_scale(*operand, scores.scale);) ++i;
    }
    return scores;
  }
  if (node->is("Reshape")) {
    Value* before = node->input(0);
    if (is_regrouped ? !splits_first_axis(before, value) || !same_shape(value, scores.regrouped)
                     : scores.regrouped != nullptr || !splits_first_axis(value, before)) {
      return std::nullopt;
    }
    if (!is_regrouped) scores.regrouped = before;
    return trace_scores(before, std::move(scores), !is_regrouped, steps + 1);
  }
  if (!is_one_of(*node, {"Add", "Where"})) return std::nullopt;
  const size_t first = node->is("Where") ? 1 : 0;
  for (size_t side = 0; side < 2; ++side) {
    Value* other = node->input(first + 1 - side);
    Mask mask{.value = other, .scale = scores.scale, .is_regrouped = is_regrouped};
    if (node->is("Where")) {
      mask.value = node->input(0);
      mask.fill = scalar_of(other);
      mask.fills_where_true = side == 1;
      if (!mask.fill || !(*mask.fill <= kAbsorbingFill) || !never_widens(other, node->input(first + side))) continue;
    }
    Scores more = scores;
    more.masks.push_back(mask);
    if (auto found = trace_scores(node->input(first + side), std::move(more), is_regrouped, steps + 1)) return found;
  }
  return std::nullopt;
}

/// `x` has the scores' first axis, which is split as in `regrouped`.
Value* regroup(Patch& p, Value* x, const Scores& scores) {
  const Dims& dims = x->fact.dims();
  if (dims.size() != scores.product->fact.rank() || dims[0] != scores.product->fact.dims()[0]) return nullptr;
  Dims grouped(scores.regrouped->fact.dims().begin(), scores.regrouped->fact.dims().begin() + 2);
  grouped.insert(grouped.end(), dims.begin() + 1, dims.end());
  return reshape_to(p, x, grouped);
}

/// The sum of all masks, or null if there are none. Fails if one cannot be expressed.
Value* build_mask(Patch& p, const Scores& scores) {
  Value* sum = nullptr;
  for (auto mask = scores.masks.rbegin(); mask != scores.masks.rend(); ++mask) {
    Value* term = mask->value;
    if (mask->fill) {
      Value* fill = p.scalar_like(scores.product, *mask->fill);
      Value* zero = p.scalar_like(scores.product, 0);
      term = p.add("Where", {term, mask->fills_where_true ? fill : zero, mask->fills_where_true ? zero : fill});
    }
    if (mask->scale != 1) term = p.add("Mul", {term, p.scalar_like(term, mask->scale)});
    const size_t rank = scores.product->fact.rank();
    if (scores.regrouped != nullptr && !mask->is_regrouped && term->fact.rank() >= rank &&
        (term->fact.rank() > rank || term->fact.dims()[0] != 1)) {
      fail("a mask varies along the axis that another splits");
    }
    sum = sum != nullptr ? p.add("Add", {sum, term}) : term;
  }
  return sum;
}

struct AttentionPattern {
  Var scores, v;
  Pattern weights = op("Softmax", {scores}).knowing({"axis"});
  Pattern guarded = op("Where", {op("IsNaN", {weights}), 0, weights});

  Rule rule() const {
    const AttentionPattern a = *this;
    return Rule("fuse-attention", Level::kAll, "Turns Softmax(q @ k * scale + mask) @ v into one operator")
        .match(op("MatMul", {either({weights, guarded}), v}))
        .require("the Softmax is over the last axis", [a](const Match& m) {
          const size_t rank = m.fact(a.scores).rank();
          return rank >= 2 && resolve_axis(m.op<Softmax>(a.weights).axis, rank) == rank - 1;
        });
  }

  /// Null unless the operands are matrices or stacks of them, and no mask widens the scores' own two axes.
  std::optional<Scores> trace(const Match& m) const {
    std::optional<Scores> found = trace_scores(m[scores], {}, false, 0);
    if (!found || found->q->fact.rank() < 2 || found->kt->fact.rank() < 2 || m.fact(v).rank() < 2 ||
        !std::isnormal(static_cast<float>(found->scale)) || m[v] == m[weights] || m[v] == m[guarded]) {
      return std::nullopt;
    }
    for (const int64_t axis : {-2, -1}) {
      if (found->product->fact.dim(axis) == 1 && m.fact(scores).dim(axis) != 1) return std::nullopt;
    }
    return found;
  }
};

Rule fuse_attention_for_engine() {
  const AttentionPattern a;
  return a.rule().only_for(Consumer::kEngine).replace([=](const Match& m, Patch& p) -> Value* {
    const std::optional<Scores> scores = a.trace(m);
    if (!scores) return p.refuse("the scores are not a scaled and masked product");
    std::vector<Value*> inputs = {scores->q, scores->kt, m[a.v]};
    if (scores->regrouped != nullptr) {
      if (!same_shape(m[a.scores], scores->product)) return p.refuse("the scores come back in another shape");
      for (Value*& input : inputs) {
        input = regroup(p, input, *scores);
        if (input == nullptr) return p.refuse("an operand cannot be grouped as the scores are");
      }
    }
    inputs.push_back(build_mask(p, *scores));
    NodeInfo info{.op_type = "ScaledAttention",
                  .domain = std::string(kStropDomain),
                  .attributes = {{"scale", static_cast<float>(scores->scale)},
                                 {"nan_to_zero", int64_t{m[a.guarded] != nullptr}}}};
    Value* result = p.add_node(std::move(info), inputs, 1).output();
    return scores->regrouped != nullptr ? reshape_to(p, result, m.root().output()->fact.dims()) : result;
  });
}

/// The standard operator broadcasts only the mask, and implementations differ on rows that are masked with infinity.
Rule fuse_standard_attention() {
  const AttentionPattern a;
  return a.rule()
      .only_for(Consumer::kFile)
      .since_opset(23)
      .require("there is no guard against NaN", [=](const Match& m) { return m[a.guarded] == nullptr; })
      .require("v is a float32", [=](const Match& m) { return m.fact(a.v).dtype == DType::kF32; })
      .only_if_it_saves(1)
      .replace([=](const Match& m, Patch& p) -> Value* {
        const std::optional<Scores> scores = a.trace(m);
        if (!scores || scores->regrouped != nullptr || scores->scale < 0) return nullptr;
        const Dims& q = scores->q->fact.dims();
        for (const Value* operand : {scores->q, scores->kt, m[a.v]}) {
          const Dims& dims = operand->fact.dims();
          if (dims.size() != 4 || dims[0] != q[0] || dims[1] != q[1]) return p.refuse("the heads do not line up");
        }
        Value* mask = build_mask(p, *scores);
        if (mask != nullptr) {
          const Fact& product = scores->product->fact;
          if (!never_widens(mask, scores->product) || mask->fact.rank() < 2 || mask->fact.dim(-1) != product.dim(-1) ||
              mask->fact.dim(-2) != product.dim(-2)) {
            return p.refuse("the mask does not have a value for each query and key");
          }
          const auto is_moderate = [&](const Mask& part) {
            return !part.fill && range_of(p, part.value).low > kAbsorbingFill;
          };
          if (!std::ranges::all_of(scores->masks, is_moderate)) return p.refuse("a row may be masked out entirely");
        }
        return p.add("Attention", {scores->q, p.transpose(scores->kt, matrix_transposition(4)), m[a.v], mask},
                     {{"scale", static_cast<float>(scores->scale)}});
      });
}

}  // namespace

void add_attention(Rules& rules) {
  rules.insert(rules.end(), {fuse_attention_for_engine(), fuse_standard_attention()});
}

}  // namespace strop
