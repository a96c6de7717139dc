#pragma once

#include <unordered_map>

#include "backends/cuda/chip.h"
#include "backends/cuda/formula.h"
#include "backends/usage.h"
#include "ops/operator.h"

namespace strop::cuda {

/// Defines a node's outputs. It takes any operands that fit the node, since a refusal comes before partitioning.
using Lowering = std::function<void(Planner&)>;

/// A candidate that is written only if it is wanted. `write` may allocate, but adds no step. Its name is set for it.
struct Option {
  std::string name;
  std::function<Candidate()> write;
  /// It is not usually tried, but a choice that was made for other shapes may name it. The first option is never spare.
  bool is_spare = false;
};

/// What all the plans of a region share.
struct Blueprint {
  const Region& region;
  Chip chip;
  UsageMap usage;
  /// One for each node.
  std::vector<Lowering> lowerings;
  std::vector<Precision> precisions;
  std::unordered_map<const Value*, std::shared_ptr<const Constant>> constants;
  bool writes_spare_options = false;
};

/// Turns a region into a schedule, for one set of input shapes.
///
/// It first infers every node, and computes on the host what follows from shapes and constants. Every other value gets
/// a `Formula`, which becomes a step only when something needs the elements in memory.
class Planner {
 public:
  /// With `choices`, each step gets one candidate: the chosen one if it is on offer, and otherwise the first.
  Planner(const Blueprint& blueprint, const Choices* choices);

  Schedule plan(std::vector<Fact> inputs) &&;

  const Chip& chip() const { return blueprint_.chip; }

  // The node that is being lowered. A producer's `emit` runs later, and may not ask these.
  const Node& node() const { return *node_; }
  Facts facts() const { return facts_; }
  const Value* input(size_t i) const { return node_->input(i); }
  const Value* output(size_t i = 0) const { return node_->output(i); }
  Precision precision() const { return precision_; }

  const Fact& fact(const Value* value) const { return *operand(value).fact; }
  Shape shape(const Value* value) const { return to_shape(fact(value).dims()); }
  /// Whether the value is read, and is not known already.
  bool is_wanted(const Value* value) const;
  bool leaves_region(const Value* value) const { return blueprint_.usage.at(value).leaves_region; }

  /// The value's formula as it stands, to decide how to read it.
  const Expr& held(const Value* value);
  /// The value for a reader that takes each element once, and passes any anchor on.
  Expr chained(const Value* value);
  /// Likewise, but without an anchor, so any kernel can compute it at any position.
  Expr formula(const Value* value);
  /// The value for a reader that takes an element many times. Only a short formula stays one.
  Expr reusable(const Value* value);
  /// The value in memory, in whichever layout and of whichever float type is cheapest.
  View stored(const Value* value);
  /// The value in memory as `dtype`: in any layout if `order` is empty, and otherwise dense in that one.
  View stored(const Value* value, DType dtype, const Ints& order = {});
  /// Puts the value's elements into `to`, by having them computed there if they are not in memory yet.
  void place(const Value* value, const View& to);
  /// The type that a formula is kept as.
  DType storage_type(const Formula& formula) const;

  /// Does nothing for an output that is not wanted.
  void define(const Value* value, Formula formula);
  void define(const Value* value, const View& view, bool narrow);
  /// The formula of a producer's results, which are numbered through the axes of `shape` in `order`. `operands` are the
  /// formulas that the producer's kernel computes.
  Formula produce(Shape shape, DType dtype, const Ints& order, std::span<const Expr> operands,
                  std::function<void(Planner&, const Epilogue&)> emit);

  View allocate(DType dtype, Shape shape, std::span<const int64_t> order);
  View allocate(DType dtype, const Shape& shape) { return allocate(dtype, shape, row_major(shape.size())); }
  View constant(const Tensor& tensor);
  View constant(const std::shared_ptr<const Constant>& elements, const Shape& shape);
  /// The constant that a view lies in, or null.
  std::shared_ptr<const Constant> constant_of(const View& view) const;
  /// `view` if it is dense in that order and of that type, and otherwise a copy that is. A constant's is made once.
  View arranged(const View& view, DType dtype, const Ints& order);
  uint32_t counters();
  /// A buffer for `Code::require`. `raise` throws the error for the reported number, to which the node's name is added.
  uint32_t fault(std::function<void(int64_t)> raise);

  Code code() const { return Code(schedule_.buffers); }
  /// Describes a step of this node that also computes `operands`.
  KernelInfo info(const Shape& output_shape, std::span<const Expr> operands = {});
  void emit(KernelInfo info, const std::vector<Option>& options);
  void emit(KernelInfo info, std::string name, Launch launch);
  /// Adds the step that computes a formula into `to`.
  void emit(const Expr& formula, const View& to);

 private:
  struct Operand {
    /// The graph's own fact for a constant, and otherwise `inferred`.
    const Fact* fact = nullptr;
    Fact inferred;
    Expr formula;
    /// Its copies in other types and layouts.
    std::vector<View> copies;
  };

  Operand& operand(const Value* value) { return operands_[blueprint_.usage.at(value).slot]; }
  const Operand& operand(const Value* value) const { return operands_[blueprint_.usage.at(value).slot]; }
  /// Has later readers take the value from `view`.
  void settle(const Value* value, const View& view);
  void visit(size_t position);
  Terminal finish_output(const Value* value);
  uint32_t add_buffer(Buffer buffer);
  KernelInfo describe_step(const Node& main, const std::vector<const Node*>& nodes, const Shape& output_shape);

  const Blueprint& blueprint_;
  const Choices* choices_;
  Schedule schedule_;
  std::unordered_map<std::string, int> step_counts_;
  std::vector<Operand> operands_;
  /// Of the nodes that are left to run. The first step that does a node's work takes its cost.
  std::unordered_map<const Node*, Cost> costs_;
  std::unordered_map<const Constant*, uint32_t> constant_buffers_;
  std::optional<uint32_t> counters_;
  int producers_ = 0;

  const Node* node_ = nullptr;
  Precision precision_ = Precision::kF32;
  std::vector<const Fact*> facts_;
};

/// The kernel that computes a formula without an anchor into `to`.
Launch elementwise_kernel(const Planner& planner, const Formula& formula, const View& to);

}  // namespace strop::cuda
