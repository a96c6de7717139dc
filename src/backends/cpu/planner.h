#pragma once

#include <unordered_map>

#include "backends/cpu/plan.h"
#include "backends/usage.h"
#include "ops/operator.h"

namespace strop::cpu {

class Planner;
struct Expression;
struct Products;
using Expr = std::shared_ptr<const Expression>;

/// Adds a node's fast kernels to a plan. It returns false, having added nothing, on operands that they cannot take.
using Lowering = std::function<bool(Planner&)>;

/// Where a product's rows go, and what is done to them on the way.
struct Destination {
  /// `rows` rows and `columns` columns into the output.
  float* output_at(const Frame& frame, int64_t rows = 0, int64_t columns = 0) const;
  /// With a rescaling, this is only the bias.
  Epilogue epilogue_at(const Frame& frame, int64_t rows = 0, int64_t columns = 0) const;
  std::optional<Rescaling> rescaling_at(const Frame& frame, int64_t rows = 0, int64_t columns = 0) const;
  /// What the epilogue reads.
  std::vector<uint32_t> buffers() const;

  Address output;
  int64_t channels = 0;
  int64_t row_stride = 0;
  /// The row that `output` points at, for a reader that keeps only some.
  int64_t first_row = 0;
  std::optional<Address> bias;
  std::optional<Address> residual;
  int64_t residual_stride = 0;
  bool residual_last = false;
  Function activation;

  /// Set once a node has been fused that only a `Rescaling` can do. Its addresses are the ones here.
  std::optional<Rescaling> rescaling;
  std::optional<Address> scales;
  std::optional<Address> scaled_bias;
  std::optional<Address> table;
};

/// A producer's rows in runs that can each be computed by itself, and stay in cache.
struct Strips {
  std::vector<Share> rows;
  std::function<void(const Frame&, const Destination&, int64_t strip, int thread)> compute;
};

/// A product or convolution that is not in the plan yet, so that its reader can still extend the epilogue, or have it
/// write straight into a larger buffer.
struct Producer {
  KernelInfo info;
  Destination destination;
  /// Apart from those of the destination.
  std::vector<uint32_t> buffers;
  std::function<StepFunction(const Destination&)> make_step;
  /// Set for a plain product, which its reader may run itself, a part at a time.
  std::shared_ptr<const Products> products;
  std::optional<Strips> strips;
  /// Whether the step can do a `Rescaling`.
  bool can_rescale = false;
};

/// Turns a region into steps, for one set of input shapes.
///
/// It first infers every node, and computes what follows from shapes and constants. Every other value is a
/// view, a `Producer` or an element-wise `Expression`. The last two become steps only when something needs their
/// elements in memory, and that is all there is to fusion.
class Planner {
 public:
  Planner(Device& device, const Region& region, const UsageMap& usage);

  std::unique_ptr<Plan> plan(std::vector<Fact> inputs, std::span<const Lowering> lowerings) &&;

  const Kernels& kernels() const { return device_.kernels; }
  int threads() const { return device_.pool.threads(); }
  /// Into how many tasks to cut `units` pieces of work that take about `cycles` in all.
  int64_t tasks(int64_t units, double cycles) const;

  // The node that is being lowered.
  const Node& node() const { return *node_; }
  Facts facts() const { return facts_; }
  const Value* input(size_t i) const { return node_->input(i); }
  const Value* output(size_t i = 0) const { return node_->output(i); }
  /// Whether any output from `first` on is read.
  bool wants_outputs_from(size_t first) const;
  /// Describes a step of this node. The first step to ask gets the node's cost.
  KernelInfo info(std::string_view kernel);

  const Fact& fact(const Value* value) const { return *operand(value).fact; }
  Shape shape(const Value* value) const { return to_shape(fact(value).dims()); }
  bool leaves_region(const Value* value) const { return usage_.at(value).leaves_region; }
  /// The value's formula, if it is element-wise and not in memory yet.
  const Expr& unstored(const Value* value) const { return operand(value).expression; }
  /// Whether the f32 kernels can take the value: it is not empty, and it is f32, f16 or bf16.
  bool is_float(const Value* value) const;

  /// The value in memory. A 16-bit float may be held as f32.
  View stored(const Value* value);
  /// Likewise, but a 16-bit float is always held as f32.
  View view(const Value* value);
  /// Row-major, and of the value's own type.
  View exact(const Value* value);
  /// The value as part of an element-wise chain whose result has `size` elements.
  Expr expression(const Value* value, int64_t size);
  /// The producer of a value that nothing else reads, if it is not in the plan yet, and the layout that it writes.
  std::pair<std::shared_ptr<Producer>, View> pending(const Value* value) const;
  /// Makes the node's output that of `producer`, which has taken the node into its epilogue and now writes the node's
  /// type. Returns true.
  bool fuse(const std::shared_ptr<Producer>& producer, View layout);
  /// The memory that the first parts of a Concat were made in, if they were.
  std::optional<View> home(const Value* value) const { return operand(value).home; }
  /// The layout that the value has, or would have if it were stored now.
  Ints natural_order(const Value* value);
  /// Puts the value's elements into `to`, by having them computed there if that is still possible.
  void place(const Value* value, const View& to);

  void define(const Value* value, View view, std::shared_ptr<Producer> producer = nullptr);
  void define(const Value* value, Expr expression);
  /// Defines the node's output as a producer of dense rows, whose channels are the last axis of `order`.
  Producer& defer(const Ints& order, std::string_view kernel, std::optional<Address> bias,
                  std::vector<uint32_t> buffers, std::function<StepFunction(const Destination&)> make_step);

  /// Memory for a value, whose rows along the last axis of `order` may have gaps: an image that is to be joined to
  /// others by its channels gets its place among them.
  View allocate_rows(const Value* value, const Ints& order);
  View allocate(DType dtype, Shape shape, std::span<const int64_t> order);
  /// A vector of floats.
  View allocate(int64_t count) { return allocate(DType::kF32, {count}, Ints{0}); }
  View constant(const Tensor& tensor);
  /// Whether a buffer starts on a word, whatever its type. A caller's or a file's bytes need not.
  bool is_aligned(uint32_t buffer) const { return plan_->is_temporary(buffer); }
  /// The tensor that a buffer is, if it is known already.
  const Tensor* known(uint32_t buffer) const { return plan_->constant(buffer); }
  View scalar(double value) { return constant(Tensor::scalar(DType::kF32, value)); }
  /// `view` if it is dense in that order, and otherwise a copy that is.
  View arranged(const View& view, std::span<const int64_t> order);
  /// `view` if it has a `row_stride` in that order, and otherwise a dense copy.
  View in_rows(const View& view, std::span<const int64_t> order);
  View reshaped(const View& view, const Shape& shape);
  /// What `make` derives from a view along one axis. Readers that ask for the same share it.
  View derived(const View& view, int64_t axis, const std::function<View()>& make);

  void emit(KernelInfo info, std::span<const uint32_t> buffers, StepFunction run);
  void emit(std::string_view kernel, std::initializer_list<uint32_t> buffers, StepFunction run);
  /// Describes a step that only moves data for this node.
  KernelInfo movement_info(std::string_view kernel, const View& to) const;

 private:
  struct Operand {
    /// The graph's own fact for a constant, and otherwise `inferred`.
    const Fact* fact = nullptr;
    Fact inferred;
    std::optional<View> view;
    std::shared_ptr<Producer> producer;
    Expr expression;
    /// What `allocate_rows` has given it.
    std::optional<View> home;
  };

  Operand& operand(const Value* value) { return operands_[usage_.at(value).slot]; }
  const Operand& operand(const Value* value) const { return operands_[usage_.at(value).slot]; }

  void visit(const Node& node);
  void lower(const Lowering& fast);
  /// The value's place in the Concat that reads it, if its rows can lie there.
  std::optional<View> place_in_concat(const Value* value, const Ints& order);
  void add_output(const Value* value);
  void flush(Producer& producer);
  /// Has a producer write to `to`, if its rows can.
  bool redirect(Operand& held, const View& to);

  Device& device_;
  const Region& region_;
  const UsageMap& usage_;
  std::unique_ptr<CpuPlan> plan_;
  std::vector<Operand> operands_;

  struct Derived {
    View source;
    int64_t axis;
    View result;
  };
  std::unordered_multimap<uint32_t, Derived> derived_;

  const Node* node_ = nullptr;
  std::vector<const Fact*> facts_;
  Cost unclaimed_cost_;
  int concat_depth_ = 0;
};

/// Adds the origins and the FLOPs of a node that has been fused into a step.
void absorb(KernelInfo& step, const KernelInfo& fused);

inline bool is_half(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
/// The type that a value of `dtype` is computed and kept in.
inline DType working_type(DType dtype) { return is_half(dtype) ? DType::kF32 : dtype; }

}  // namespace strop::cpu
