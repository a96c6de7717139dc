#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <random>

#include "base/convert.h"
#include "base/memory.h"
#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// Every run draws new numbers. With a seed, the runs of a freshly loaded model always draw the same ones.
class RandomOperator : public Operator {
 protected:
  RandomOperator(const Node& node, DType default_dtype)
      : dtype_(numeric_dtype(node.attributes, "dtype", default_dtype)),
        seed_(node.attributes.has("seed") ? std::bit_cast<uint32_t>(node.attributes.get<float>("seed"))
                                          : std::random_device()()) {
    random = true;
  }

  std::mt19937_64 next_generator() const {
    const uint64_t run = runs_++;
    std::seed_seq seeds{seed_, static_cast<uint32_t>(run), static_cast<uint32_t>(run >> 32)};
    return std::mt19937_64(seeds);
  }

  /// The stated type, or else that of `like`.
  DType dtype_or(const Fact& like) const { return dtype_ != DType::kUndefined ? dtype_ : like.dtype; }

  static double uniform(std::mt19937_64& generator) { return static_cast<double>(generator() >> 11) * 0x1p-53; }

  DType dtype_;

 private:
  uint32_t seed_;
  mutable std::atomic<uint64_t> runs_ = 0;
};

/// RandomNormal and RandomUniform, with a shape of their own or like an input.
struct RandomFill : RandomOperator {
  RandomFill(const Node& node, bool is_normal, bool like_input)
      : RandomOperator(node, like_input ? DType::kUndefined : DType::kF32),
        normal(is_normal),
        offset(node.attributes.number(normal ? "mean" : "low", 0)),
        scale(normal ? node.attributes.number("scale", 1) : node.attributes.number("high", 1) - offset) {
    if (!like_input) shape = node.attributes.get<Ints>("shape");
  }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0].dtype = shape ? dtype_ : dtype_or(in[0]);
    require_float(out[0]);
    out[0].shape = shape ? to_dims(*shape) : in[0].dims();
  }

  void reference(const Call& call) const override {
    std::mt19937_64 generator = next_generator();
    std::normal_distribution<double> standard_normal;
    Tensor& y = call.out[0];
    for (int64_t i = 0; i < y.size(); ++i) {
      const double value = offset + scale * (normal ? standard_normal(generator) : uniform(generator));
      narrow(&value, 1, y.dtype(), y.mutable_bytes() + i * size_of(y.dtype()));
    }
  }

  bool normal;
  double offset;
  double scale;
  std::optional<Shape> shape;
};

struct Bernoulli : RandomOperator {
  explicit Bernoulli(const Node& node) : RandomOperator(node, DType::kUndefined) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_float(in[0]);
    out[0].dtype = dtype_or(in[0]);
    out[0].shape = in[0].shape;
  }

  void reference(const Call& call) const override {
    std::mt19937_64 generator = next_generator();
    std::vector<double> values = call.in[0].to_doubles();
    for (double& value : values) value = uniform(generator) < value ? 1 : 0;
    call.out[0].assign(values);
  }
};

/// Each row of the input holds the classes' log-probabilities, up to a constant.
struct Multinomial : RandomOperator {
  explicit Multinomial(const Node& node)
      : RandomOperator(node, DType::kI32), draws(node.attributes.integer("sample_size", 1)) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_float(in[0]);
    out[0] = Fact(dtype_, {Dim::unknown(), draws});
    require_indices(out[0]);
    require_rank(in[0], 2, "the input");
    if (in[0].dim(1) == 0) fail("the input has no classes");
    out[0].shape = Dims{in[0].dim(0), draws};
  }

  void reference(const Call& call) const override {
    std::mt19937_64 generator = next_generator();
    std::vector<double> values = call.in[0].to_doubles();
    const int64_t classes = call.in[0].dim(1);
    check_memory(call.out[0].size(), sizeof(int64_t));
    Ints drawn;
    for (int64_t first = 0; first < std::ssize(values); first += classes) {
      const std::span<double> row = std::span(values).subspan(first, classes);
      const double largest = std::ranges::max(row);
      double total = 0;
      for (double& value : row) value = total += std::exp(value - largest);
      if (std::isnan(total)) fail("a row does not give a probability distribution");
      for (int64_t i = 0; i < draws; ++i) {
        drawn.push_back(std::ranges::upper_bound(row.first(classes - 1), uniform(generator) * total) - row.begin());
      }
    }
    call.out[0].assign(drawn);
  }

  int64_t draws;
};

}  // namespace

void register_random(Registry& registry) {
  registry.add<RandomFill, true, false>("RandomNormal");
  registry.add<RandomFill, true, true>("RandomNormalLike");
  registry.add<RandomFill, false, false>("RandomUniform");
  registry.add<RandomFill, false, true>("RandomUniformLike");
  registry.add<Bernoulli>("Bernoulli", 15);
  registry.add<Multinomial>("Multinomial", 7);
}

}  // namespace strop
