#include "backends/cpu/planner.h"

#include <algorithm>

#include "backends/cpu/chain.h"
#include "backends/cpu/copy.h"
#include "backends/cpu/lower/lowerings.h"
#include "ops/movement.h"
#include "ops/recurrent.h"
#include "runtime/folding.h"

namespace strop::cpu {
namespace {

// Rearranging a constant is cheaper than computing one, and saves more.
constexpr int64_t kLargestRearranged = 1 << 18;

}  // namespace

float* Destination::output_at(const Frame& frame, int64_t rows, int64_t columns) const {
  const int64_t size = rescaling && rescaling->writes_codes() ? 1 : sizeof(float);
  return frame.at(Address{output.buffer, output.bytes + ((rows - first_row) * row_stride + columns) * size});
}

Epilogue Destination::epilogue_at(const Frame& frame, int64_t rows, int64_t columns) const {
  const float* first_bias = bias ? frame.at(*bias) + columns : nullptr;
  if (rescaling) return {.bias = first_bias};
  return {.bias = first_bias,
          .residual = residual ? frame.at(*residual) + rows * residual_stride + columns : nullptr,
          .residual_stride = residual_stride,
          .residual_last = residual_last,
          .activation = activation};
}

std::optional<Rescaling> Destination::rescaling_at(const Frame& frame, int64_t rows, int64_t columns) const {
  if (!rescaling) return std::nullopt;
  Rescaling bound = *rescaling;
  bound.scales = frame.at(scales);
  bound.bias = frame.at(scaled_bias);
  bound.residual = frame.at(residual);
  bound.residual_stride = residual_stride;
  bound.residual_last = residual_last;
  bound.activation = activation;
  bound.output = frame.at(output);
  bound.output_stride = row_stride;
  bound.table = table ? frame.at<uint8_t>(*table) : nullptr;
  bound = bound.at(rows, columns);
  bound.output = output_at(frame, rows, columns);
  return bound;
}

std::vector<uint32_t> Destination::buffers() const {
  std::vector<uint32_t> list;
  for (const std::optional<Address>& address : {bias, residual, scales, scaled_bias}) {
    if (address) list.push_back(address->buffer);
  }
  return list;
}

void absorb(KernelInfo& step, const KernelInfo& fused) {
  for (const uint32_t origin : fused.origins) {
    if (std::find(step.origins.begin(), step.origins.end(), origin) == step.origins.end())
      step.origins.push_back(origin);
  }
  step.cost.flops += fused.cost.flops;
}

Planner::Planner(Device& device, const Region& region, const UsageMap& usage)
    : device_(device),
      region_(region),
      usage_(usage),
      plan_(std::make_unique<CpuPlan>(device)),
      operands_(usage.size()) {
  for (const auto& [value, use] : usage) operands_[use.slot].fact = &value->fact;
}

std::unique_ptr<Plan> Planner::plan(std::vector<Fact> inputs, std::span<const Lowering> lowerings) && {
  for (size_t i = 0; i < inputs.size(); ++i) {
    Operand& input = operand(region_.inputs[i]);
    input.fact = &(input.inferred = std::move(inputs[i]));
    const Shape shape = to_shape(input.fact->dims());
    if (element_count(shape) == 0) input.inferred.value = Tensor(input.fact->dtype, shape);
    input.view = View{plan_->add_input(i), 0, input.fact->dtype, shape, dense_strides(shape)};
  }
  std::vector<std::optional<Cost>> costs;
  for (const Node* node : region_.nodes) {
    visit(*node);
    Outcome outcome = infer_and_fold(region_, *node, facts_);
    costs.push_back(outcome.cost);
    for (size_t i = 0; i < outcome.outputs.size(); ++i) {
      if (output(i) == nullptr) continue;
      Operand& result = operand(output(i));
      result.fact = &(result.inferred = std::move(outcome.outputs[i]));
    }
  }
  for (size_t i = 0; i < lowerings.size(); ++i) {
    if (!costs[i]) continue;
    visit(*region_.nodes[i]);
    unclaimed_cost_ = *costs[i];
    lower(lowerings[i]);
  }
  for (const Value* output : region_.outputs) add_output(output);
  plan_->seal();
  return std::move(plan_);
}

void Planner::visit(const Node& node) {
  node_ = &node;
  facts_.clear();
  for (const Value* input : node.inputs()) facts_.push_back(input != nullptr ? &fact(input) : nullptr);
}

void Planner::lower(const Lowering& fast) {
  if (!wants_outputs_from(0)) return;
  try {
    // Only a recurrent node is often without its first output.
    if ((output() != nullptr || node_->as<Recurrent>() != nullptr) && fast && fast(*this)) return;
  } catch (const Unknown&) {  // The fast kernel needs an operand to be constant, and it is not.
  }
  lower_to_reference(*this);
}

void Planner::add_output(const Value* value) {
  node_ = value->producer();
  const Shape sizes = shape(value);
  const Ints order = row_major(sizes.size());
  const DType dtype = fact(value).dtype;
  View result;
  if (operand(value).expression && !is_half(dtype)) {
    place(value, result = allocate(dtype, sizes, order));
  } else if (result = exact(value); !plan_->fills_temporary(result)) {
    const View from = std::exchange(result, allocate(dtype, sizes, order));
    emit_copy(*this, from, result);
  }
  plan_->make_output(result.buffer, dtype, sizes);
}

int64_t Planner::tasks(int64_t units, double cycles) const {
  // Handing work to another core and waiting for it costs some 2,000 cycles.
  constexpr double kSmallestTask = 4000;
  const auto worthwhile = static_cast<int64_t>(std::min(cycles / kSmallestTask, 8.0 * threads()));
  const int64_t count = std::clamp<int64_t>(std::min(worthwhile, units), 1, threads() == 1 ? 1 : INT64_MAX);
  return count > threads() && count < units ? count / threads() * threads() : count;
}

bool Planner::wants_outputs_from(size_t first) const {
  for (size_t i = first; i < node_->outputs().size(); ++i) {
    if (output(i) != nullptr && usage_.at(output(i)).readers > 0) return true;
  }
  return false;
}

KernelInfo Planner::info(std::string_view kernel) {
  return {node_->op_type, std::string(kernel), node_->origins, output() != nullptr ? shape(output()) : Shape(),
          std::exchange(unclaimed_cost_, {})};
}

KernelInfo Planner::movement_info(std::string_view kernel, const View& to) const {
  return {node_->op_type,
          std::string(kernel),
          node_->origins,
          to.shape,
          {.bytes = 2.0 * static_cast<double>(to.size() * size_of(to.dtype))}};
}

bool Planner::is_float(const Value* value) const {
  return working_type(fact(value).dtype) == DType::kF32 && fact(value).size() != 0;
}

void Planner::flush(Producer& producer) {
  const Destination& to = producer.destination;
  producer.buffers.push_back(to.output.buffer);
  for (const uint32_t buffer : to.buffers()) producer.buffers.push_back(buffer);
  emit(std::move(producer.info), producer.buffers, producer.make_step(to));
}

View Planner::stored(const Value* value) {
  Operand& held = operand(value);
  if (held.producer) {
    if (const std::optional<View> home = place_in_concat(value, natural_order(value))) redirect(held, *home);
    flush(*std::exchange(held.producer, nullptr));
  }
  if (held.expression) {
    held.view = allocate_rows(value, natural_order(value));
    emit_chain(*this, std::exchange(held.expression, nullptr), *held.view);
  }
  if (!held.view) held.view = constant(held.fact->constant());
  return *held.view;
}

View Planner::view(const Value* value) {
  if (is_half(fact(value).dtype) && fact(value).is_constant()) return constant(fact(value).value.cast(DType::kF32));
  const View held = stored(value);
  return converted(*this, held, working_type(held.dtype));
}

View Planner::exact(const Value* value) {
  const View held = stored(value);
  return converted(*this, arranged(held, row_major(held.rank())), fact(value).dtype);
}

Expr Planner::expression(const Value* value, int64_t size) {
  const Operand& held = operand(value);
  // A value that is broadcast would be computed again for each copy.
  if (held.expression && usage_.at(value).stays_in_chain && held.fact->size() == size &&
      held.expression->length < kLongestOperand) {
    return held.expression;
  }
  return leaf(view(value));
}

std::pair<std::shared_ptr<Producer>, View> Planner::pending(const Value* value) const {
  const Operand& held = operand(value);
  if (!held.producer || usage_.at(value).readers != 1) return {};
  return {held.producer, *held.view};
}

bool Planner::fuse(const std::shared_ptr<Producer>& producer, View layout) {
  absorb(producer->info, info({}));
  if (const DType dtype = working_type(fact(output()).dtype); dtype != layout.dtype) {
    layout.dtype = dtype;
    layout.buffer = allocate(dtype, {layout.size()}, Ints{0}).buffer;
    producer->destination.output = layout.address();
  }
  define(output(), std::move(layout), producer);
  return true;
}

Ints Planner::natural_order(const Value* value) {
  const Operand& held = operand(value);
  if (held.expression) return preferred_order(*held.expression, shape(value));
  return held.view && !held.view->is_broadcast() ? held.view->order() : row_major(held.fact->rank());
}

void Planner::place(const Value* value, const View& to) {
  if (to.size() == 0) return;
  Operand& held = operand(value);
  if (held.expression && (to.rank() == 0 || to.is_dense(Ints{natural_order(value).back()}))) {
    emit_chain(*this, std::exchange(held.expression, nullptr), to);
    held.view = to;
    return;
  }
  if (held.producer && redirect(held, to)) flush(*std::exchange(held.producer, nullptr));
  const View from = view(value);
  if (from.buffer == to.buffer && from.offset == to.offset && from.has_layout_of(to)) return;
  emit_copy(*this, from, to);
}

bool Planner::redirect(Operand& held, const View& to) {
  Destination& destination = held.producer->destination;
  const std::optional<int64_t> stride = row_stride_into(*held.view, destination.channels, to);
  if (!stride) return false;
  destination.output = to.address();
  destination.row_stride = *stride;
  held.view = to;
  return true;
}

std::optional<View> Planner::place_in_concat(const Value* value, const Ints& order) {
  const Node* concat = usage_.at(value).concat;
  if (concat == nullptr || order.size() < 3 || order != channels_last(order.size()) || leaves_region(value) ||
      leaves_region(concat->output()) || resolve_axis(concat->as<Concat>()->axis, order.size()) != 1 ||
      shape(value)[1] < kMaxLanes) {
    return std::nullopt;
  }
  int64_t start = 0;
  for (size_t i = 0; concat->input(i) != value; ++i) start += shape(concat->input(i))[1];
  return allocate_rows(concat->output(), order).sliced(1, start, shape(value)[1]);
}

View Planner::allocate_rows(const Value* value, const Ints& order) {
  std::optional<View>& home = operand(value).home;
  // A Concat may be part of the next one, as in a dense block.
  constexpr int kDeepest = 128;
  if (!home && concat_depth_ < kDeepest) {
    ++concat_depth_;
    home = place_in_concat(value, order);
    --concat_depth_;
  }
  if (!home) home = allocate(working_type(fact(value).dtype), shape(value), order);
  return *home;
}

void Planner::define(const Value* value, View view, std::shared_ptr<Producer> producer) {
  if (value == nullptr || fact(value).is_constant()) return;
  operand(value).view = std::move(view);
  operand(value).producer = std::move(producer);
}

void Planner::define(const Value* value, Expr expression) {
  if (value != nullptr) operand(value).expression = std::move(expression);
}

Producer& Planner::defer(const Ints& order, std::string_view kernel, std::optional<Address> bias,
                         std::vector<uint32_t> buffers, std::function<StepFunction(const Destination&)> make_step) {
  const View out = allocate(working_type(fact(output()).dtype), shape(output()), order);
  const int64_t channels = order.empty() ? 1 : out.shape[order.back()];
  const Destination destination{.output = out.address(), .channels = channels, .row_stride = channels, .bias = bias};
  define(output(), out,
         std::make_shared<Producer>(Producer{info(kernel), destination, std::move(buffers), std::move(make_step)}));
  return *operand(output()).producer;
}

View Planner::allocate(DType dtype, Shape shape, std::span<const int64_t> order) {
  const uint32_t buffer = plan_->add_temporary(element_count(shape) * size_of(dtype));
  Ints strides = strides_in_order(shape, order);
  return {buffer, 0, dtype, std::move(shape), std::move(strides)};
}

View Planner::constant(const Tensor& tensor) {
  return {plan_->add_constant(tensor.aligned()), 0, tensor.dtype(), tensor.shape(), dense_strides(tensor.shape())};
}

View Planner::arranged(const View& view, std::span<const int64_t> order) {
  if (view.size() == 0 || view.is_dense(order)) return view;
  const Tensor* known = plan_->constant(view.buffer);
  if (known != nullptr && view.size() <= kLargestRearranged) {
    const View in_order = view.permuted(order);
    View result = constant(known->strided(in_order.shape, in_order.strides, view.offset));
    result.shape = view.shape;
    result.strides = strides_in_order(view.shape, order);
    return result;
  }
  View result = allocate(view.dtype, view.shape, order);
  emit_copy(*this, view, result);
  return result;
}

View Planner::in_rows(const View& view, std::span<const int64_t> order) {
  return view.row_stride(order) ? view : arranged(view, order);
}

View Planner::reshaped(const View& view, const Shape& shape) {
  if (std::optional<View> result = view.reshaped(shape)) return *result;
  return *arranged(view, view.order_for_reshape(shape)).reshaped(shape);
}

View Planner::derived(const View& view, int64_t axis, const std::function<View()>& make) {
  for (auto [entry, last] = derived_.equal_range(view.buffer); entry != last; ++entry) {
    const Derived& known = entry->second;
    if (known.axis == axis && known.source.offset == view.offset && known.source.has_layout_of(view))
      return known.result;
  }
  View result = make();
  derived_.emplace(view.buffer, Derived{view, axis, result});
  return result;
}

void Planner::emit(KernelInfo info, std::span<const uint32_t> buffers, StepFunction run) {
  plan_->add_step(std::move(info), buffers, std::move(run));
}

void Planner::emit(std::string_view kernel, std::initializer_list<uint32_t> buffers, StepFunction run) {
  emit(info(kernel), buffers, std::move(run));
}

}  // namespace strop::cpu
