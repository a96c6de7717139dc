// Random graphs of small whole numbers. Every order of operations is exact on them, even in f16, so any difference is
// a fault in fusion, layout or lifetimes.

#include <gtest/gtest.h>

#include <cmath>

#include "kernels/trial.h"

namespace strop::testing {
namespace {

// No operator below takes numbers up to this past 2048, where f16 starts to round.
constexpr double kLargestOperand = 16;
constexpr int64_t kMostElements = 3000;

class RandomGraph {
 public:
  explicit RandomGraph(Trial& trial) : t_(trial) {
    t_.exact = true;
    if (t_.one_in(5)) t_.dtype = DType::kF16;
    terms_.push_back(fresh(t_.shape(t_.between(1, 4), 6)));
  }

  void grow(bool only_elementwise) {
    const Term x = bounded(t_.one_in(4) ? any() : terms_.back());
    const Shape shape = shape_of(x.value);
    const Term y = only_elementwise || shape.empty() || t_.one_in(3) ? elementwise(x, shape)
                   : t_.one_in(2)                                    ? moved(x, shape)
                                                                     : summed(x, shape);
    if (element_count(shape_of(y.value)) <= kMostElements) terms_.push_back(y);
  }

  void finish() {
    t_.output(terms_.back().value);
    for (int64_t more = t_.between(0, 3); more > 0; --more) t_.output(any().value);
  }

 private:
  struct Term {
    Value* value;
    /// No element is larger.
    double bound;
  };

  Term any() { return terms_[t_.between(0, std::ssize(terms_) - 1)]; }
  Term bounded(Term x) { return x.bound <= kLargestOperand ? x : Term{t_.clip(x.value, -13, 11), 13}; }
  Tensor whole(const Shape& shape, double bound) {
    return random_tensor(shape, t_.seed(), -bound - 1, bound + 1, DType::kI8).cast(t_.dtype);
  }
  Term fresh(const Shape& shape) { return {t_.input(whole(shape, 3)), 3}; }
  Value* weights(const Shape& shape) { return t_.one_in(4) ? t_.input(whole(shape, 1)) : t_.constant(whole(shape, 1)); }

  /// An earlier value of this shape, if a few tries find one.
  Term like(const Shape& shape) {
    for (int tries = 0; tries < 6; ++tries) {
      if (const Term other = any(); shape_of(other.value) == shape) return bounded(other);
    }
    return t_.one_in(3) ? Term{weights(shape), 1} : fresh(shape);
  }

  Term elementwise(Term x, const Shape& shape) {
    if (t_.one_in(3)) return {t_.add(t_.one_of({"Relu", "Neg", "Abs", "Identity"}), {x.value}), x.bound};
    Term y = like(t_.one_in(2) ? shape : t_.broadcastable_to(shape));
    if (t_.one_in(2)) std::swap(x, y);
    const double larger = std::max(x.bound, y.bound);
    switch (t_.between(0, 7)) {
      case 0:
        return {t_.add("Mul", {x.value, y.value}), x.bound * y.bound};
      case 1:
        return {t_.add(t_.one_of({"Min", "Max"}), {x.value, y.value}), larger};
      case 2:
        return {t_.add("Where", {t_.add("Less", {x.value, like(shape).value}), x.value, y.value}), larger};
      case 3:
        return {t_.cast(t_.add("Greater", {x.value, y.value}), t_.dtype), 1};
      case 4:
        return {t_.cast(t_.cast(x.value, t_.one_of({DType::kI32, DType::kI8, DType::kF32, DType::kF16})), t_.dtype),
                x.bound};
      default:
        return {t_.add(t_.one_of({"Add", "Add", "Sub"}), {x.value, y.value}), x.bound + y.bound};
    }
  }

  Shape refactored(int64_t count) {
    Shape shape(t_.between(1, 4), 1);
    for (int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor) shape[t_.between(0, std::ssize(shape) - 1)] *= factor;
    }
    return shape;
  }

  Term moved(Term x, Shape shape) {
    const int64_t axis = t_.between(0, std::ssize(shape) - 1);
    const int64_t size = shape[axis];
    switch (t_.between(0, 8)) {
      case 0:
      case 1:
        return {t_.transpose(x.value, t_.permutation(shape.size())), x.bound};
      case 2:
        return {t_.reshape(x.value, refactored(element_count(shape))), x.bound};
      case 3: {
        const int64_t step = t_.one_of({1, 2, -1});
        return {t_.slice(x.value, {t_.between(0, size - 1)}, {step > 0 ? size : -size - 1}, {axis}, {step}), x.bound};
      }
      case 4:
        for (int64_t& each : shape) each = each == 1 ? t_.size(3) : each;
        return {t_.add("Expand", {x.value, t_.ints(shape)}), x.bound};
      case 5: {
        if (size == 1) return {t_.squeeze(x.value, {axis}), x.bound};
        const std::vector<Value*> halves = t_.split(x.value, axis, {size / 2, size - size / 2});
        terms_.push_back({halves[0], x.bound});
        return {halves[1], x.bound};
      }
      case 6:
        return {t_.add("Pad", {x.value, t_.ints(t_.shape(2, 2)), nullptr, t_.ints({axis})},
                       {{"mode", std::string(t_.one_of({"constant", "edge"}))}}),
                x.bound};
      default: {
        std::vector<Value*> parts = {x.value, like(shape).value};
        shape[axis] = t_.size(3);
        if (t_.one_in(2)) parts.insert(parts.begin(), like(shape).value);
        return {t_.concat(parts, axis), kLargestOperand};
      }
    }
  }

  Term summed(Term x, const Shape& shape) {
    const auto sum_of = [&](Value* y, int64_t terms) { return Term{y, x.bound * static_cast<double>(terms) + 1}; };
    const int64_t axis = t_.between(0, std::ssize(shape) - 1);
    if (shape.size() >= 3 && shape[1] <= 30 && t_.one_in(2)) {
      const int64_t groups = t_.one_in(3) ? shape[1] : 1;
      const int64_t outputs = groups > 1 || t_.one_in(2) ? shape[1] : t_.size(6);
      Shape kernel = t_.shape(std::ssize(shape), 2);
      Ints pads(2 * (shape.size() - 2));
      for (size_t i = 2; i < shape.size(); ++i) pads[i - 2] = kernel[i] - 1;
      kernel[0] = outputs;
      kernel[1] = shape[1] / groups;
      return sum_of(t_.add("Conv", {x.value, weights(kernel), t_.one_in(2) ? weights({outputs}) : nullptr},
                           {{"pads", pads}, {"group", groups}}),
                    element_count(kernel) / outputs);
    }
    if (shape.back() <= 100 && !t_.one_in(4)) {
      const Shape matrix = {shape.back(), t_.one_in(2) ? shape.back() : t_.size(8)};
      Shape batched = shape.size() > 2 && t_.one_in(3) ? Shape{shape[shape.size() - 3]} : Shape{};
      batched.insert(batched.end(), matrix.begin(), matrix.end());
      return sum_of(t_.add("MatMul", {x.value, weights(batched)}), shape.back());
    }
    if (shape[axis] <= 100 && t_.one_in(2)) return sum_of(t_.reduce("ReduceSum", x.value, {axis}, true), shape[axis]);
    return {t_.reduce("ReduceMax", x.value, {axis}, t_.one_in(2)), x.bound};
  }

  Trial& t_;
  std::vector<Term> terms_;
};

TEST(Planner, RandomGraphs) {
  run_trials(1200, [](Trial& t) {
    RandomGraph graph(t);
    for (int64_t nodes = t.between(1, 16); nodes > 0; --nodes) graph.grow(false);
    graph.finish();
  });
}

TEST(Planner, LongChains) {
  run_trials(60, [](Trial& t) {
    RandomGraph graph(t);
    for (int64_t nodes = t.between(20, 120); nodes > 0; --nodes) graph.grow(true);
    graph.finish();
  });
}

TEST(Planner, WeightsThatAreBothPackedAndRead) {
  run_trials(4, [](Trial& t) {
    Value* weights = t.constant(t.random({9, 9}));
    Value* x = t.operand({9, 9});
    t.sums_products(9);
    t.output(t.add("MatMul", {x, weights}));
    t.output(t.add("Gemm", {x, weights}, {{"transB", int64_t{1}}}));
    if (t.one_in(2)) t.output(t.add("Add", {x, weights}));
    if (t.one_in(2)) t.output(weights);
  });
}

TEST(Planner, AShapeThatComesFromAProduct) {
  run_trials(1, [](Trial& t) {
    Value* sizes = t.input(Tensor::from_ints(t.dtype, {2}, Ints{2, 3}));
    Value* swapped = t.add("MatMul", {sizes, t.constant(Tensor::from_ints(t.dtype, {2, 2}, Ints{0, 1, 1, 0}))});
    t.output(t.add("Reshape", {t.operand({6}), t.cast(swapped, DType::kI64)}));
  });
}

TEST(Planner, PackedWeightsWithEmptyData) {
  run_trials(20, [](Trial& t) {
    const auto codes = [](const Shape& shape) { return random_tensor(shape, 0, 0, 256, DType::kU8); };
    const int64_t channels = t.between(1, 4);
    t.output(t.add("ConvInteger", {t.input(codes({2, channels, 0})), t.constant(codes({3, channels, 3}))},
                   {{"pads", Ints{2, 2}}}));
    Value* const inputs[] = {t.operand({t.between(0, 1), t.between(0, 1), 3}), t.constant(t.random({1, 8, 3})),
                             t.constant(t.random({1, 8, 2}))};
    t.sums_products(5);
    for (Value* output :
         t.add_node({.op_type = "LSTM", .attributes = {{"hidden_size", int64_t{2}}}}, inputs, 3).outputs())
      t.output(output);
  });
}

}  // namespace
}  // namespace strop::testing
