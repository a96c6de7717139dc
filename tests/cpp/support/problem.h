#pragma once

#include <random>

#include "ops/builder.h"
#include "support/tensors.h"

namespace strop::testing {

/// Choices that are the same for the same seed.
class Dice {
 public:
  explicit Dice(uint64_t seed) : generator_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(generator_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  /// From 1 to `most`, and often 1.
  int64_t size(int64_t most) { return one_in(7) ? 1 : between(1, most); }
  Shape shape(int64_t rank, int64_t most);
  /// `shape` with some sizes of 1, and perhaps without its leading axes.
  Shape broadcastable_to(Shape shape);
  Ints permutation(size_t rank);
  uint64_t seed() { return generator_(); }

 private:
  std::mt19937_64 generator_;
};

/// A graph that is being drawn at random, and the arguments to run it on.
class Problem : public Dice, public Builder {
 public:
  explicit Problem(uint64_t seed) : Problem(seed, std::make_unique<Graph>()) {}

  Tensor random(const Shape& shape, double low = -1, double high = 1);
  Value* input(Tensor argument);
  /// Run-time elements, which may arrive through transposes, slices, broadcasts and reshapes.
  Value* operand(const Shape& shape, double low = -1, double high = 1);
  Value* operand_of(DType type, const Shape& shape, double low, double high);
  /// A constant, or now and then an operand.
  Value* weights(const Shape& shape) { return one_in(3) ? operand(shape) : constant(random(shape)); }
  void output(Value* value) { graph().add_output({}, value); }

  /// The type of `random`, `operand` and `weights`.
  DType dtype = DType::kF32;
  std::vector<Tensor> arguments;

 private:
  Problem(uint64_t seed, std::unique_ptr<Graph> graph)
      : Dice(seed), Builder(*graph, nullptr, 24), owned_(std::move(graph)) {}

  std::unique_ptr<Graph> owned_;
};

Shape shape_of(const Value* value);
/// One line for each node.
std::string listing(const Graph& graph);

}  // namespace strop::testing
