#include "runtime/executor.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "base/cancel.h"
#include "base/log.h"
#include "ops/evaluate.h"
#include "runtime/control.h"
#include "runtime/fallback.h"
#include "runtime/folding.h"
#include "runtime/plan_cache.h"

namespace strop {
namespace {

using Slots = std::unordered_map<const Value*, size_t>;

bool is_plain(const Tensor& tensor) { return size_of(tensor.dtype()) > 0 && tensor.dtype() != DType::kString; }

/// Stands on the host for a device's tensor of which only the shape is read.
Tensor without_elements(const Tensor& tensor) {
  return Tensor::borrow(tensor.dtype(), tensor.shape(), nullptr, nullptr);
}

}  // namespace

/// One region, and where its operands lie among a run's tensors.
class Executor::Stage {
 public:
  Stage(Placement placement, std::span<Backend* const> backends, const ExecutorOptions& options,
        const std::unordered_map<const Value*, Need>& totals, Slots& slots)
      : region_(std::move(placement.region)),
        needs_(std::move(placement.needs)),
        options_(options),
        first_output_(slots.size()) {
    for (size_t i = 0; i < needs_.size(); ++i) {
      inputs.push_back(slots.at(region_.inputs[i]));
      if (needs_[i].on_host) fetched_.push_back(inputs[i]);
      // For a single reader, the plan's own copy goes straight into its arena.
      if (options.upload && needs_[i].device_reads > 0 && totals.at(region_.inputs[i]).device_reads > 1)
        uploaded_.push_back(inputs[i]);
    }
    for (const Value* output : region_.outputs) slots.emplace(output, slots.size());
    if (placement.backend != nullptr) {
      plans_.emplace(
          region_, compile_region(region_, placement.backend, backends.first(options.fallback ? backends.size() : 0)));
      is_on_device_ = is_device(placement.backend);
    }
    for (auto& [body, placements] : placement.bodies)
      bodies_.emplace(body, std::make_unique<Executor>(*body, std::move(placements), backends, options));
  }

  void run(RunTensors& tensors, Trace* trace) const {
    tensors.fetch(fetched_, trace);
    for (const size_t slot : uploaded_) tensors.upload(slot, options_.upload, trace);
    const std::span<Tensor> outputs = tensors.span(first_output_, region_.outputs.size());
    // Where a type was unknown at load, an operand may turn out to be a container or an empty optional.
    const auto odd = std::ranges::find_if_not(inputs, [&](size_t slot) { return is_plain(tensors[slot]); });
    if (plans_ && odd == inputs.end()) {
      run_plan(tensors, outputs, trace);
    } else {
      if (is_on_device_) announce_detour(*region_.inputs[odd - inputs.begin()], tensors[*odd]);
      if (plans_) tensors.fetch(inputs, trace);
      NodeByNode(*this, tensors, trace).run_all(outputs);
    }
    for (const size_t slot : last_reads) tensors.clear(slot);
  }

  /// Each sample has the facts of all the slots. Those that do not follow from shapes stay unknown.
  bool rehearse(std::vector<std::vector<Fact>>& samples) const {
    std::vector<std::vector<Fact>> operands;
    for (std::vector<Fact>& facts : samples) {
      check_cancelled();
      std::vector<Fact> own;
      for (const size_t slot : inputs) own.push_back(facts[slot]);
      if (!plans_ || !infer_region(region_, own, std::span(facts).subspan(first_output_, region_.outputs.size()))) {
        // The first sample is the one to tune for.
        if (operands.empty()) return !is_on_device_ && bodies_.empty();
        continue;
      }
      for (size_t i = 0; i < own.size(); ++i) {
        if (!region_.sizing.contains(region_.inputs[i])) own[i] = own[i].type();
      }
      operands.push_back(std::move(own));
    }
    plans_->program().rehearse(operands);
    return true;
  }

  std::vector<size_t> inputs;
  /// The slots that no later stage reads.
  std::vector<size_t> last_reads;

 private:
  class NodeByNode : public SubgraphRunner {
   public:
    NodeByNode(const Stage& stage, const RunTensors& tensors, Trace* trace)
        : stage_(stage), tensors_(tensors), trace_(trace) {
      for (size_t i = 0; i < stage.inputs.size(); ++i) slots_.emplace(stage.region_.inputs[i], stage.inputs[i]);
    }

    void run_all(std::span<Tensor> outputs) {
      for (const Node* node : stage_.region_.nodes) {
        std::vector<Tensor> operands;
        for (size_t i = 0; i < node->inputs().size(); ++i) operands.push_back(operand_of(*node, i));
        const bool traced = trace_ != nullptr && stage_.bodies_.empty();
        const int64_t start = traced ? now_ns() : 0;
        std::vector<Tensor> results = evaluate(*node, operands, this);
        if (traced) {
          const int64_t end = now_ns();
          const KernelInfo info{node->op_type, "reference", node->origins, results[0].shape(), {}};
          trace_->push_back({std::make_shared<KernelInfo>(info), start, end});
        }
        for (size_t i = 0; i < results.size(); ++i) {
          if (node->output(i) != nullptr) values_[node->output(i)] = std::move(results[i]);
        }
      }
      for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = std::move(values_[stage_.region_.outputs[i]]);
    }

    std::vector<Tensor> run(const Graph& body, std::vector<Tensor> arguments) override {
      if (arguments.size() != body.inputs().size()) {
        fail("graph '{}' takes {} inputs, but got {}", body.name, body.inputs().size(), arguments.size());
      }
      const Executor& executor = *stage_.bodies_.at(&body);
      RunTensors inner(std::move(arguments), executor.slot_count_);
      for (size_t i = 0; i < executor.captures_.size(); ++i)
        inner.share(body.inputs().size() + i, tensors_, slots_.at(executor.captures_[i]));
      return executor.run(inner, trace_, true);
    }

   private:
    Tensor operand_of(const Node& node, size_t i) const {
      const Value* value = node.input(i);
      if (value == nullptr) return {};
      if (const auto slot = slots_.find(value); slot != slots_.end()) {
        const Tensor& tensor = tensors_[slot->second];
        if (tensor.device() == nullptr || carries_input(node, i)) return tensor;
        return node.op->reads_only_shapes ? without_elements(tensor) : tensors_.nearest(slot->second, false);
      }
      const auto found = values_.find(value);
      return found != values_.end() ? found->second : value->fact.value;
    }

    const Stage& stage_;
    const RunTensors& tensors_;
    Trace* trace_;
    Slots slots_;
    std::unordered_map<const Value*, Tensor> values_;
  };

  void run_plan(const RunTensors& tensors, std::span<Tensor> outputs, Trace* trace) const {
    std::vector<const Tensor*> operands(inputs.size());
    std::vector<Tensor> stand_ins;
    for (size_t i = 0; i < inputs.size(); ++i) {
      operands[i] = &tensors.nearest(inputs[i], needs_[i].device_reads > 0);
      if (is_on_device_ || operands[i]->device() == nullptr) continue;
      stand_ins.resize(inputs.size());
      operands[i] = &(stand_ins[i] = without_elements(*operands[i]));
    }
    plans_->plan_for(operands)->run(operands, outputs, trace);
  }

  void announce_detour(const Value& value, const Tensor& tensor) const {
    const std::string text =
        fmt::format("{} must run on the CPU, since '{}' is {}", describe(region_), value.name, describe(tensor));
    if (!options_.fallback) fail("fallback is off, but {}", text);
    if (!has_announced_.exchange(true)) log(LogLevel::kWarning, "{}", text);
  }

  Region region_;
  std::vector<Need> needs_;
  ExecutorOptions options_;
  /// The slots that are brought to the host, and to the device, before it runs.
  std::vector<size_t> fetched_, uploaded_;
  mutable std::atomic<bool> has_announced_ = false;
  size_t first_output_;
  bool is_on_device_ = false;
  std::optional<PlanCache> plans_;
  std::unordered_map<const Graph*, std::unique_ptr<Executor>> bodies_;
};

Executor::Executor(const Graph& graph, std::span<Backend* const> backends)
    : Executor(graph, partition(graph, backends), backends, {}) {}

Executor::Executor(const Graph& graph, std::vector<Placement> placements, std::span<Backend* const> backends,
                   const ExecutorOptions& options) {
  Slots slots;
  for (const Value* input : graph.inputs()) slots.emplace(input, slots.size());
  const auto capture_if_outer = [&](const Value* value) {
    if (&value->graph() != &graph && !value->is_constant() && slots.emplace(value, slots.size()).second) {
      captures_.push_back(value);
    }
  };
  for (const Placement& placement : placements)
    std::for_each(placement.region.inputs.begin(), placement.region.inputs.end(), capture_if_outer);
  std::for_each(graph.outputs().begin(), graph.outputs().end(), capture_if_outer);

  const std::unordered_map<const Value*, Need> totals = total_needs(graph, placements);
  for (Placement& placement : placements)
    stages_.push_back(std::make_unique<Stage>(std::move(placement), backends, options, totals, slots));
  slot_count_ = slots.size();

  std::vector<bool> read_later(slot_count_);
  for (const Value* output : graph.outputs()) {
    const bool may_stay = graph.owner() == nullptr || carried_output(*graph.owner(), outputs_.size());
    const auto slot = slots.find(output);
    if (slot == slots.end()) {
      outputs_.push_back({.constant = output});
    } else {
      outputs_.push_back({.slot = slot->second, .may_stay = may_stay});
      output_slots_.push_back(slot->second);
      if (!may_stay) owners_slots_.push_back(slot->second);
      read_later[slot->second] = true;
    }
  }
  for (size_t i = stages_.size(); i-- > 0;) {
    for (const size_t slot : stages_[i]->inputs) {
      if (!read_later[slot]) stages_[i]->last_reads.push_back(slot);
      read_later[slot] = true;
    }
  }
}

Executor::~Executor() = default;

bool Executor::rehearse(std::span<const std::vector<Fact>> samples) const {
  std::vector<std::vector<Fact>> facts(samples.begin(), samples.end());
  for (std::vector<Fact>& slots : facts) slots.resize(slot_count_);
  bool is_whole = true;
  for (const auto& stage : stages_) is_whole &= stage->rehearse(facts);
  return is_whole;
}

std::vector<Tensor> Executor::run(std::vector<Tensor> arguments, Trace* trace, bool leaves_on_device) const {
  for (Tensor& argument : arguments) bring_items_to_host(argument);
  RunTensors tensors(std::move(arguments), slot_count_);
  return run(tensors, trace, leaves_on_device);
}

std::vector<Tensor> Executor::run(RunTensors& tensors, Trace* trace, bool leaves_on_device) const {
  for (const auto& stage : stages_) {
    check_cancelled();
    stage->run(tensors, trace);
  }
  tensors.fetch(leaves_on_device ? owners_slots_ : output_slots_, trace);
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const auto& [slot, constant, may_stay] : outputs_)
    results.push_back(constant != nullptr ? constant->fact.value : tensors.nearest(slot, leaves_on_device && may_stay));
  return results;
}

}  // namespace strop
