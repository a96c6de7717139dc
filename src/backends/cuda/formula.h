#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backends/cuda/code/code.h"
#include "graph/graph.h"

namespace strop::cuda {

class Epilogue;
class Planner;

/// Heavy work, such as a product or a reduction, that is not in the schedule yet. Its kernel is written when it is
/// known what becomes of the results, and does that too.
struct Producer {
  /// Adds the step. It is called again if the results are wanted in two forms.
  std::function<void(Planner&, const Epilogue&)> emit;
  const Node* node = nullptr;
  /// Counts up through a schedule.
  int serial = 0;
  /// The result that an epilogue is working on.
  mutable Scalar current;
};

/// An epilogue that NVIDIA's libraries can do: `relu(result + bias + residual)`, with any part left out.
struct PlainTail {
  /// Both have the shape of the formula. The bias varies along one axis at most.
  std::optional<View> bias;
  std::optional<View> residual;
  bool relu = false;
};

/// Says that each element of a formula comes from one result of a producer, and each result goes to one element.
struct Anchor {
  std::shared_ptr<const Producer> producer;
  /// Its strides give each element's number among the results.
  View layout;
  std::optional<PlainTail> tail;
};

/// A value as the code that computes an element from its position. Element-wise operators and data movement only
/// compose formulas. A formula is written into the kernel that needs it, and that is all there is to fusion.
struct Formula {
  Shape shape;
  /// The value's own type. `at` gives the working type.
  DType dtype = DType::kF32;
  /// With an anchor, only the producer's epilogue may call it.
  std::function<Scalar(Code&, const Position&)> at;
  /// The layout in which it is cheapest to store, outermost axis first.
  Ints order;
  /// Set where it only reads memory.
  std::optional<View> view;
  std::optional<Anchor> anchor;
  /// Whether it stems from a product, and so may be stored in 16 bits where that precision was asked for. Masks,
  /// positions and sums stay in f32, whose range they may need.
  bool narrow = false;
  /// Roughly how many operations one element takes.
  int length = 1;
  /// The nodes that it does the work of.
  std::vector<const Node*> nodes;
};
using Expr = std::shared_ptr<const Formula>;

Formula formula_of(const View& view);
/// A formula of `shape` and `dtype` whose code calls that of `operands`. It has no anchor, and is row-major.
Formula derived_from(std::span<const Expr> operands, Shape shape, DType dtype);

// These keep a view a view. The first two keep an anchor, and the others take none.
Formula permuted(const Expr& x, const Ints& permutation);
/// Absent where the anchor cannot follow.
std::optional<Formula> reshaped(const Expr& x, const Shape& shape);
Formula sliced(const Expr& x, size_t axis, int64_t start, int64_t count, int64_t step = 1);
Formula broadcast_to(const Expr& x, const Shape& shape);

inline Expr share(Formula formula) { return std::make_shared<const Formula>(std::move(formula)); }

/// What a producer's kernel does with its results: the rest of a formula, and the store.
class Epilogue {
 public:
  Epilogue(Expr formula, View to, KernelInfo step)
      : info(std::move(step)), formula_(std::move(formula)), to_(std::move(to)) {}

  /// Results with neighbouring numbers, which are dropped unless the condition holds.
  struct Run {
    Index first;
    std::vector<Scalar> results;
    std::string condition;
  };

  /// Computes all the runs before it stores any, so that their loads overlap.
  void write(Code& code, std::span<const Run> runs) const;
  /// Finishes the results with the numbers `first`, `first + 1` and so on.
  void write(Code& code, const Index& first, std::span<const Scalar> results) const;
  void write(Code& code, const Index& flat, const Scalar& result) const { write(code, flat, {&result, 1}); }

  const Anchor& anchor() const { return *formula_->anchor; }
  const View& destination() const { return to_; }

  /// Describes the step, with all the nodes that it does the work of.
  KernelInfo info;

 private:
  Expr formula_;
  View to_;
};

}  // namespace strop::cuda
