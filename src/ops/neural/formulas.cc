#include "ops/composite.h"
#include "ops/math/facts.h"
#include "ops/neural/parts.h"

namespace strop {
namespace {

/// A function of one float tensor, which is worked out in single precision at least.
class FloatFormula : public Composite {
 public:
  void infer(Facts in, std::span<Fact> out) const final {
    out[0].dtype = in[0].dtype;
    Composite::infer(in, out);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const final {
    if (in.size() != 1) fail("it takes 1 input, but has {}", in.size());
    const DType dtype = in[0]->fact.dtype;
    require_float(in[0]->fact);
    return {b.cast(formula(b, b.cast(in[0], dtype == DType::kF64 ? dtype : DType::kF32)), dtype)};
  }

 private:
  virtual Value* formula(Builder& b, Value* x) const = 0;
};

Value* lp_norm(Builder& b, Value* x, int64_t p, const Ints& axes) {
  if (p == 1 || p == 2) return b.reduce(p == 1 ? "ReduceL1" : "ReduceL2", x, axes, true);
  Value* powers = b.add("Pow", {b.add("Abs", {x}), b.scalar_like(x, static_cast<double>(p))});
  return b.add("Pow", {b.reduce("ReduceSum", powers, axes, true), b.scalar_like(x, 1 / static_cast<double>(p))});
}

int64_t read_power(const Node& node) {
  const int64_t p = node.attributes.integer("p", 2);
  if (p < 1) fail("'p' must be positive, but is {}", p);
  return p;
}

class LpNormalization : public FloatFormula {
 public:
  explicit LpNormalization(const Node& node) : axis_(node.attributes.integer("axis", -1)), p_(read_power(node)) {}

 private:
  Value* formula(Builder& b, Value* x) const override {
    Value* norm = lp_norm(b, x, p_, {axis_});
    Value* is_zero = b.add("Equal", {norm, b.scalar_like(x, 0)});
    return b.add("Div", {x, b.add("Where", {is_zero, b.scalar_like(x, 1), norm})});
  }

  int64_t axis_;
  int64_t p_;
};

class GlobalLpPool : public FloatFormula {
 public:
  explicit GlobalLpPool(const Node& node) : p_(read_power(node)) {}

 private:
  Value* formula(Builder& b, Value* x) const override {
    require_min_rank(x->fact, 3, "the input");
    const Ints axes = counting(x->fact.rank());
    return lp_norm(b, x, p_, {axes.begin() + 2, axes.end()});
  }

  int64_t p_;
};

class MeanVarianceNormalization : public FloatFormula {
 public:
  explicit MeanVarianceNormalization(const Node& node)
      : axes_(node.attributes.has("axes") ? node.attributes.integers("axes") : Ints{0, 2, 3}),
        epsilon_(node.attributes.number("epsilon", 1e-9F)) {}

 private:
  Value* formula(Builder& b, Value* x) const override {
    Value* centred = b.add("Sub", {x, b.reduce("ReduceMean", x, axes_, true)});
    Value* variance = b.reduce("ReduceMean", b.add("Mul", {centred, centred}), axes_, true);
    return b.add("Div", {centred, b.add("Add", {b.add("Sqrt", {variance}), b.scalar_like(x, epsilon_)})});
  }

  Ints axes_;
  float epsilon_;
};

class Lrn : public FloatFormula {
 public:
  explicit Lrn(const Node& node)
      : size_(node.attributes.get<int64_t>("size")),
        alpha_(node.attributes.number("alpha", 1e-4F)),
        beta_(node.attributes.number("beta", 0.75F)),
        bias_(node.attributes.number("bias", 1)) {
    if (size_ < 1 || size_ > kMaxSize) fail("'size' must be from 1 to {}, but is {}", kMaxSize, size_);
  }

 private:
  /// The formula has a term for each channel of the window.
  static constexpr int64_t kMaxSize = 1024;

  Value* formula(Builder& b, Value* x) const override {
    require_min_rank(x->fact, 2, "the input");
    const int64_t channels = x->fact.dim(1).value();
    Value* squares = b.add("Pad", {b.add("Mul", {x, x}), b.ints({(size_ - 1) / 2, size_ / 2}), nullptr, b.ints({1})});
    Value* sum = b.slice(squares, {0}, {channels}, {1});
    for (int64_t i = 1; i < size_; ++i)
      sum = b.add("Add", {sum, b.slice(squares, {i}, {checked_add(i, channels)}, {1})});
    Value* scaled = b.add("Mul", {sum, b.scalar_like(x, static_cast<double>(alpha_) / static_cast<double>(size_))});
    return b.add("Mul", {x, inverse_power(b, b.add("Add", {scaled, b.scalar_like(x, bias_)}))});
  }

  Value* inverse_power(Builder& b, Value* base) const {
    if (beta_ != 0.75F) return b.add("Pow", {base, b.scalar_like(base, -beta_)});
    // The default, which two roots give for much less than a power costs.
    Value* root = b.add("Sqrt", {base});
    return b.add("Reciprocal", {b.add("Mul", {root, b.add("Sqrt", {root})})});
  }

  int64_t size_;
  float alpha_;
  float beta_;
  float bias_;
};

/// NegativeLogLikelihoodLoss, and with a LogSoftmax in front SoftmaxCrossEntropyLoss.
class ClassLoss : public Composite {
 public:
  ClassLoss(const Node& node, bool from_logits)
      : from_logits_(from_logits),
        reduction_(static_cast<Reduction>(node.attributes.choice("reduction", {"mean", "sum", "none"}))) {
    if (node.attributes.has("ignore_index")) ignored_ = node.attributes.get<int64_t>("ignore_index");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    check(in);
    Value* scores = from_logits_ ? b.add("LogSoftmax", {in[0]}, {{"axis", int64_t{1}}}) : in[0];
    Value* labels = b.cast(in[1], DType::kI64);
    Value* is_ignored = nullptr;
    if (ignored_) {
      is_ignored = b.add("Equal", {labels, b.constant(Tensor::from_ints(DType::kI64, {}, Ints{*ignored_}))});
      labels = b.add("Where", {is_ignored, b.scalar_like(labels, 0), labels});
    }
    const auto unless_ignored = [&](Value* x) {
      return ignored_ ? b.add("Where", {is_ignored, b.scalar_like(x, 0), x}) : x;
    };
    Value* picked = b.add("GatherElements", {scores, b.unsqueeze(labels, {1})}, {{"axis", int64_t{1}}});
    Value* weights = in.optional(2) != nullptr ? b.add("Gather", {in[2], labels})
                                               : b.add("Expand", {b.scalar_like(scores, 1), b.add("Shape", {labels})});
    Value* loss = unless_ignored(b.add("Mul", {b.add("Neg", {b.squeeze(picked, {1})}), weights}));
    if (reduction_ != Reduction::kNone) loss = b.reduce("ReduceSum", loss, {}, false);
    if (reduction_ == Reduction::kMean)
      loss = b.add("Div", {loss, b.reduce("ReduceSum", unless_ignored(weights), {}, false)});
    return {loss, from_logits_ ? scores : nullptr};
  }

 private:
  enum class Reduction { kMean, kSum, kNone };

  static void check(Arguments in) {
    const Fact& scores = in[0]->fact;
    require_float(scores);
    require_indices(in[1]->fact);
    require_min_rank(scores, 2, "the scores");
    Dims samples = scores.dims();
    samples.erase(samples.begin() + 1);
    require_shape(in[1]->fact, samples, "the labels");
    if (in.optional(2) != nullptr) require_shape(in[2]->fact, {scores.dim(1)}, "the weights");
  }

  bool from_logits_;
  Reduction reduction_;
  std::optional<int64_t> ignored_;
};

}  // namespace

void register_neural_formulas(Registry& registry) {
  registry.add<LpNormalization>("LpNormalization");
  registry.add<GlobalLpPool>("GlobalLpPool");
  registry.add<MeanVarianceNormalization>("MeanVarianceNormalization", 9);
  registry.add<Lrn>("LRN");
  registry.add<ClassLoss, false>("NegativeLogLikelihoodLoss", 12);
  registry.add<ClassLoss, true>("SoftmaxCrossEntropyLoss", 12);
}

}  // namespace strop
