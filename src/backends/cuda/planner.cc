#include "backends/cuda/planner.h"

#include <algorithm>

#include "runtime/faults.h"
#include "runtime/folding.h"

namespace strop::cuda {
namespace {

// Up to this length, computing an element again costs less than a kernel that stores it.
constexpr int kShortFormula = 5;
// This bounds a kernel's parameters, and the time to compile it.
constexpr int kLongestOperand = 48;

bool is_short(const Formula& formula) { return !formula.anchor && formula.length <= kShortFormula; }

}  // namespace

Launch elementwise_kernel(const Planner& planner, const Formula& formula, const View& to) {
  const Ints order = to.order();
  const int64_t size = to.size();
  // Up to 16 bytes for each thread, but not so many that half the chip is idle.
  const int64_t busy = int64_t{planner.chip().multiprocessors} * 512;
  int lanes = size_of(to.dtype) <= 2 && size >= 8 * busy ? 8 : (size >= busy ? 4 : 2);
  // A row that does not end on a pack would make each lane find its own position.
  const bool is_flat = formula.view && formula.view->is_dense(order) && to.is_dense(order);
  while ((is_flat || order.empty() ? size : to.shape[order.back()]) % lanes != 0) lanes /= 2;

  Code code = planner.code();
  code.lanes = lanes;
  const Geometry geometry = code.for_each_thread(size / lanes, [&](const Index& thread) {
    std::vector<Position> positions;
    std::vector<Scalar> values;
    for (int lane = 0; lane < lanes; ++lane) {
      positions.push_back(position_of(thread * lanes + lane, to.shape, order));
      values.push_back(formula.at(code, positions.back()));
    }
    code.store(to, positions, values);
  });
  return std::move(code).finish(geometry);
}

Planner::Planner(const Blueprint& blueprint, const Choices* choices)
    : blueprint_(blueprint), choices_(choices), operands_(blueprint.usage.size()) {
  for (const auto& [value, use] : blueprint.usage) operands_[use.slot].fact = &value->fact;
}

Schedule Planner::plan(std::vector<Fact> inputs) && {
  const Region& region = blueprint_.region;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Operand& input = operand(region.inputs[i]);
    input.fact = &(input.inferred = std::move(inputs[i]));
    Terminal& terminal = schedule_.inputs.emplace_back(Terminal{shape(region.inputs[i])});
    if (element_count(terminal.shape) == 0) input.inferred.value = Tensor(input.fact->dtype, terminal.shape);
    if (!is_wanted(region.inputs[i])) continue;
    const View view = allocate(input.fact->dtype, terminal.shape);
    input.formula = share(formula_of(view));
    terminal.buffer = view.buffer;
  }
  for (size_t position = 0; position < region.nodes.size(); ++position) {
    visit(position);
    Outcome outcome = infer_and_fold(region, *node_, facts_);
    if (outcome.cost) costs_.emplace(node_, *outcome.cost);
    for (size_t i = 0; i < outcome.outputs.size(); ++i) {
      if (output(i) == nullptr) continue;
      Operand& result = operand(output(i));
      result.fact = &(result.inferred = std::move(outcome.outputs[i]));
    }
  }
  for (size_t position = 0; position < region.nodes.size(); ++position) {
    visit(position);
    if (std::ranges::any_of(node_->outputs(), [&](const Value* value) { return is_wanted(value); }))
      blueprint_.lowerings[position](*this);
  }
  for (const Value* output : region.outputs) schedule_.outputs.push_back(finish_output(output));
  for (const Precision each : blueprint_.precisions) schedule_.precision = std::max(schedule_.precision, each);
  return std::move(schedule_);
}

void Planner::visit(size_t position) {
  node_ = blueprint_.region.nodes[position];
  precision_ = blueprint_.precisions[position];
  facts_.clear();
  for (const Value* input : node_->inputs()) facts_.push_back(input != nullptr ? &fact(input) : nullptr);
}

Terminal Planner::finish_output(const Value* value) {
  const Shape sizes = shape(value);
  if (fact(value).is_constant()) return {.shape = sizes, .known = fact(value).value};
  node_ = value->producer();
  View view = stored(value, fact(value).dtype, row_major(sizes.size()));
  if (view.offset != 0 || schedule_.buffers[view.buffer].kind != Buffer::Kind::kTemporary) {
    view = allocate(view.dtype, sizes);
    place(value, view);
  }
  return {sizes, view.buffer};
}

bool Planner::is_wanted(const Value* value) const {
  return value != nullptr && blueprint_.usage.at(value).readers > 0 && !fact(value).is_constant();
}

const Expr& Planner::held(const Value* value) {
  Operand& own = operand(value);
  if (own.formula) return own.formula;
  const Tensor& tensor = own.fact->constant();
  const auto shared = blueprint_.constants.find(value);
  const bool is_shared = shared != blueprint_.constants.end();
  Formula formula = formula_of(is_shared ? constant(shared->second, tensor.shape()) : constant(tensor));
  // A number that follows from shapes stays in memory, so that the kernel can serve other shapes.
  if (is_shared && tensor.size() == 1 && !type_name(tensor.dtype()).empty()) {
    formula.at = [scalar = literal(tensor)](Code&, const Position&) { return scalar; };
    formula.length = 0;
  }
  return own.formula = share(std::move(formula));
}

Expr Planner::chained(const Value* value) {
  const Formula& formula = *held(value);
  const Usage& usage = blueprint_.usage.at(value);
  const bool is_read_once = usage.readers == 1 || usage.stays_in_chain;
  if (!is_short(formula) && (!is_read_once || formula.length > kLongestOperand)) stored(value);
  return held(value);
}

Expr Planner::formula(const Value* value) {
  if (chained(value)->anchor) stored(value);
  return held(value);
}

Expr Planner::reusable(const Value* value) {
  if (!is_short(*held(value))) stored(value);
  return held(value);
}

DType Planner::storage_type(const Formula& formula) const {
  if (formula.dtype != DType::kF32 || !formula.narrow) return formula.dtype;
  if (precision_ == Precision::kF16) return DType::kF16;
  return precision_ == Precision::kBF16 ? DType::kBF16 : DType::kF32;
}

View Planner::stored(const Value* value) {
  const Expr formula = held(value);
  return formula->view ? *formula->view : stored(value, storage_type(*formula));
}

View Planner::stored(const Value* value, DType dtype, const Ints& order) {
  const Expr formula = held(value);
  const auto fits = [&](const View& view) { return view.dtype == dtype && (order.empty() || view.is_dense(order)); };
  if (formula->view && fits(*formula->view)) return *formula->view;
  std::vector<View>& copies = operand(value).copies;
  if (const auto found = std::ranges::find_if(copies, fits); found != copies.end()) return *found;

  const Ints& layout = order.empty() ? formula->order : order;
  if (formula->view && constant_of(*formula->view)) return copies.emplace_back(arranged(*formula->view, dtype, layout));
  // Other readers may not get less than the value's own precision.
  const bool serves_all = dtype == formula->dtype || dtype == storage_type(*formula);
  const Usage& usage = blueprint_.usage.at(value);
  if (!formula->view && (usage.leaves_region ? dtype != formula->dtype : !serves_all && usage.readers > 1)) {
    stored(value, formula->dtype, usage.leaves_region ? row_major(layout.size()) : layout);
    return stored(value, dtype, order);
  }
  const View view = allocate(dtype, formula->shape, layout);
  emit(formula, view);
  if (formula->view) return copies.emplace_back(view);
  settle(value, view);
  return view;
}

void Planner::settle(const Value* value, const View& view) {
  Formula formula = formula_of(view);
  formula.dtype = held(value)->dtype;
  formula.narrow = held(value)->narrow;
  operand(value).formula = share(std::move(formula));
}

void Planner::place(const Value* value, const View& to) {
  if (to.size() == 0) return;
  const Formula& own = *held(value);
  const bool serves_all =
      !own.view && (to.dtype == own.dtype || (to.dtype == storage_type(own) && !leaves_region(value)));
  emit(serves_all ? held(value) : chained(value), to);
  if (serves_all) settle(value, to);
}

void Planner::define(const Value* value, Formula formula) {
  if (!is_wanted(value)) return;
  formula.dtype = fact(value).dtype;
  if (!formula.view && std::ranges::count(formula.nodes, node_) == 0) formula.nodes.push_back(node_);
  operand(value).formula = share(std::move(formula));
}

void Planner::define(const Value* value, const View& view, bool narrow) {
  Formula formula = formula_of(view);
  formula.narrow = narrow;
  define(value, std::move(formula));
}

Formula Planner::produce(Shape shape, DType dtype, const Ints& order, std::span<const Expr> operands,
                         std::function<void(Planner&, const Epilogue&)> emit) {
  const auto producer = std::make_shared<const Producer>(Producer{std::move(emit), node_, producers_++});
  Formula formula = derived_from(operands, shape, dtype);
  formula.at = [producer](Code&, const Position&) { return producer->current; };
  formula.order = order;
  formula.length = 1;
  formula.anchor = Anchor{producer, {.shape = shape, .strides = strides_in_order(shape, order)}, PlainTail{}};
  return formula;
}

uint32_t Planner::add_buffer(Buffer buffer) {
  schedule_.buffers.push_back(std::move(buffer));
  return schedule_.buffers.size() - 1;
}

View Planner::allocate(DType dtype, Shape shape, std::span<const int64_t> order) {
  const uint32_t buffer = add_buffer({.dtype = dtype, .size = element_count(shape)});
  Ints strides = strides_in_order(shape, order);
  return {buffer, 0, dtype, std::move(shape), std::move(strides)};
}

View Planner::constant(const Tensor& tensor) { return constant(Constant::of(tensor), tensor.shape()); }

View Planner::constant(const std::shared_ptr<const Constant>& elements, const Shape& shape) {
  const auto [entry, is_new] = constant_buffers_.try_emplace(elements.get());
  if (is_new) entry->second = add_buffer({Buffer::Kind::kConstant, elements->dtype, elements->size, elements});
  return {entry->second, 0, elements->dtype, shape, dense_strides(shape)};
}

std::shared_ptr<const Constant> Planner::constant_of(const View& view) const {
  return schedule_.buffers[view.buffer].constant;
}

View Planner::arranged(const View& view, DType dtype, const Ints& order) {
  if (view.dtype == dtype && view.is_dense(order)) return view;
  const std::shared_ptr<const Constant> elements = constant_of(view);
  if (!elements) {
    const View copy = allocate(dtype, view.shape, order);
    emit(share(formula_of(view)), copy);
    return copy;
  }
  const View from = view.permuted(order);
  const std::string key =
      fmt::format("{} {} {} {}", name_of(dtype), to_string(from.shape), to_string(from.strides), from.offset);
  const auto convert = [=](const Tensor& all) {
    return all.strided(from.shape, from.strides, from.offset).cast(dtype);
  };
  View copy = constant(elements->derived(key, dtype, view.size(), convert), view.shape);
  copy.strides = strides_in_order(view.shape, order);
  return copy;
}

uint32_t Planner::counters() {
  if (!counters_) counters_ = add_buffer({Buffer::Kind::kCounters, DType::kI32, kCounters});
  return *counters_;
}

uint32_t Planner::fault(std::function<void(int64_t)> raise) {
  const auto named = [node = node_, raise = std::move(raise)](int64_t value) {
    naming_faults(*node, [&] { raise(value); });
  };
  return add_buffer({.kind = Buffer::Kind::kFault, .dtype = DType::kI64, .size = 2, .raise = named});
}

KernelInfo Planner::describe_step(const Node& main, const std::vector<const Node*>& nodes, const Shape& output_shape) {
  KernelInfo step{main.op_type, {}, main.origins, output_shape, std::exchange(costs_[&main], {})};
  for (const Node* node : nodes) {
    for (const uint32_t origin : node->origins) {
      if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
    }
    step.cost.flops += std::exchange(costs_[node], {}).flops;
  }
  return step;
}

KernelInfo Planner::info(const Shape& output_shape, std::span<const Expr> operands) {
  return describe_step(*node_, derived_from(operands, {}, DType::kF32).nodes, output_shape);
}

void Planner::emit(KernelInfo info, const std::vector<Option>& options) {
  const std::string node = fmt::format("{} {}", info.op, info.origins.empty() ? 0 : info.origins[0]);
  Step step{fmt::format("{} {}", node, step_counts_[node]++), std::move(info)};
  std::span<const Option> wanted = options;
  if (choices_ != nullptr) {
    const auto choice = choices_->find(step.key);
    const auto found =
        choice != choices_->end() ? std::ranges::find(wanted, choice->second, &Option::name) : wanted.end();
    wanted = wanted.subspan(found != wanted.end() ? found - wanted.begin() : 0, 1);
  }
  for (const Option& option : wanted) {
    if (!option.is_spare || choices_ != nullptr || blueprint_.writes_spare_options)
      step.candidates.emplace_back(option.write()).name = option.name;
  }
  schedule_.steps.push_back(std::move(step));
}

void Planner::emit(KernelInfo info, std::string name, Launch launch) {
  emit(std::move(info), {{std::move(name), [&] { return Candidate{.launches = {std::move(launch)}}; }}});
}

void Planner::emit(const Expr& formula, const View& to) {
  if (to.size() == 0) return;
  if (formula->anchor) {
    const Producer& producer = *formula->anchor->producer;
    return producer.emit(*this, Epilogue(formula, to, describe_step(*producer.node, formula->nodes, to.shape)));
  }
  if (!formula->nodes.empty()) {
    return emit(describe_step(*formula->nodes.back(), formula->nodes, to.shape), "chain",
                elementwise_kernel(*this, *formula, to));
  }
  const Cost cost{.bytes = 2.0 * static_cast<double>(to.size() * size_of(to.dtype))};
  emit({node_->op_type, {}, node_->origins, to.shape, cost}, "copy", elementwise_kernel(*this, *formula, to));
}

}  // namespace strop::cuda
