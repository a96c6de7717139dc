#include "ops/transformer/formulas.h"
#include "ops/transformer/parts.h"

namespace strop {
namespace {

struct Rotary : Composite {
  explicit Rotary(const Node& node)
      : heads(node.attributes.integer("num_heads", 0)),
        turned(node.attributes.integer("rotary_embedding_dim", 0)),
        interleaved(node.attributes.flag("interleaved")) {}

  void check_angles(const Value* x, const Value* cos) const {
    require_rank(x->fact, 4, "the input");
    const Dim size = turned != 0 ? Dim(turned) : x->fact.dim(3);
    if (!may_equal(cos->fact.dim(-1) * 2, size)) {
      fail("turning {} elements takes half as many angles, but the cosines are {}", to_string(size),
           describe(cos->fact));
    }
  }

  int64_t heads;
  /// How many elements of each head turn; 0 for all.
  int64_t turned;
  bool interleaved;
};

struct RotaryEmbedding : Rotary {
  using Rotary::Rotary;

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const bool flat = in[0]->fact.rank() == 3;
    Value* x = flat ? split_heads(b, in[0], heads) : in[0];
    check_angles(x, in[1]);
    if (in.optional(3) != nullptr) {
      x = rotate_at(b, x, in[1], in[2], in[3], interleaved);
    } else {
      require_rank(in[1]->fact, 3, "without position_ids, cos_cache");
      Value* cos = b.unsqueeze(in[1], {1});
      x = rotate(b, x, cos, b.unsqueeze(in[2], {1}), interleaved);
    }
    return {flat ? merge_heads(b, x) : x};
  }
};

struct MicrosoftRotaryEmbedding : Rotary {
  explicit MicrosoftRotaryEmbedding(const Node& node) : Rotary(node) {
    refuse_additions(node, 4, {"num_heads", "rotary_embedding_dim", "interleaved", "is_packed_batching", "scale"});
    refuse_flag(node, "is_packed_batching");
    if (custom_scale(node).value_or(1) != 1) fail("a scale other than 1 is not supported");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const bool flat = in[0]->fact.rank() == 3;
    Value* x = in[0];
    if (flat) x = split_heads(b, x, heads != 0 ? heads : head_size(x->fact.dim(2), (in[2]->fact.dim(-1) * 2).value()));
    require_rank(in[2]->fact, 2, "cos_cache");
    // The tables may be as wide as a whole head needs, even where only a part of it turns.
    const auto table = [&](Value* all) {
      return turned > 0 && all->fact.dim(-1) != turned / 2 ? b.slice(all, {0}, {turned / 2}, {-1}) : all;
    };
    Value* cos = table(in[2]);
    check_angles(x, cos);
    Value* positions = in[1];
    if (positions->fact.rank() < 2) {  // Only the first position is given.
      positions = b.add("Add", {b.reshape(positions, {1, 1}), positions_along(b, x, 2)});
    }
    x = rotate_at(b, x, cos, table(in[3]), positions, interleaved);
    return {flat ? merge_heads(b, x) : x};
  }
};

}  // namespace

void register_rotary(Registry& registry) {
  registry.add<RotaryEmbedding>("RotaryEmbedding", 23);
  registry.add<MicrosoftRotaryEmbedding>("RotaryEmbedding", 1, kMicrosoftDomain);
}

}  // namespace strop
