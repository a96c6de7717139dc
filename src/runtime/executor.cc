#include "runtime/executor.h"

#include <algorithm>
#include <unordered_map>

#include "base/cancel.h"
#include "base/device.h"
#include "ops/evaluate.h"
#include "runtime/folding.h"
#include "runtime/partition.h"
#include "runtime/plan_cache.h"

namespace strop {
namespace {

using Slots = std::unordered_map<const Value*, size_t>;

bool is_plain(const Tensor* tensor) { return size_of(tensor->dtype()) > 0 && tensor->dtype() != DType::kString; }

}  // namespace

/// One region, and where its operands lie among a run's tensors.
class Executor::Stage {
 public:
  Stage(Placement placement, std::span<Backend* const> backends, Slots& slots)
      : region_(std::move(placement.region)), first_output_(slots.size()) {
    for (const Value* input : region_.inputs) inputs.push_back(slots.at(input));
    for (const Value* output : region_.outputs) slots.emplace(output, slots.size());
    if (placement.backend != nullptr) {
      plans_.emplace(region_, compile_region(region_, placement.backend, backends));
      is_on_device_ = placement.backend->rates().has_value();
    } else {
      for (const Graph* body : region_.nodes[0]->subgraphs())
        bodies_.emplace(body, std::make_unique<Executor>(*body, backends));
    }
  }

  void run(std::vector<Tensor>& tensors, Trace* trace) const {
    std::vector<const Tensor*> operands(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Tensor& operand = tensors[inputs[i]];
      if (operand.device() != nullptr && (!is_on_device_ || region_.sizing.contains(region_.inputs[i])))
        operand = operand.on_host();
      operands[i] = &operand;
    }
    const std::span<Tensor> outputs(tensors.data() + first_output_, region_.outputs.size());
    // Where a type was unknown at load, an operand may turn out to be a container or an empty optional.
    if (plans_ && std::all_of(operands.begin(), operands.end(), is_plain)) {
      plans_->plan_for(operands)->run(operands, outputs, trace);
    } else {
      NodeByNode(*this, operands, trace).run_all(outputs);
    }
    for (const size_t slot : last_reads) tensors[slot] = {};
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
    NodeByNode(const Stage& stage, std::span<const Tensor* const> operands, Trace* trace)
        : stage_(stage), trace_(trace) {
      for (size_t i = 0; i < operands.size(); ++i) values_.emplace(stage.region_.inputs[i], *operands[i]);
    }

    void run_all(std::span<Tensor> outputs) {
      for (const Node* node : stage_.region_.nodes) {
        std::vector<Tensor> operands;
        for (const Value* input : node->inputs()) operands.push_back(value_of(input));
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
      for (const Value* capture : executor.captures()) arguments.push_back(value_of(capture));
      return executor.run(std::move(arguments), trace_);
    }

   private:
    Tensor value_of(const Value* value) const {
      if (value == nullptr) return {};
      const auto found = values_.find(value);
      return found != values_.end() ? found->second : value->fact.value;
    }

    const Stage& stage_;
    Trace* trace_;
    std::unordered_map<const Value*, Tensor> values_;
  };

  Region region_;
  size_t first_output_;
  bool is_on_device_ = false;
  std::optional<PlanCache> plans_;
  std::unordered_map<const Graph*, std::unique_ptr<Executor>> bodies_;
};

Executor::Executor(const Graph& graph, std::span<Backend* const> backends) {
  std::vector<Placement> placements = partition(graph, backends);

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

  for (Placement& placement : placements)
    stages_.push_back(std::make_unique<Stage>(std::move(placement), backends, slots));
  slot_count_ = slots.size();

  std::vector<bool> read_later(slot_count_);
  for (const Value* output : graph.outputs()) {
    const auto slot = slots.find(output);
    if (slot == slots.end()) {
      outputs_.emplace_back(0, output);
    } else {
      outputs_.emplace_back(slot->second, nullptr);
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

std::vector<Tensor> Executor::run(std::vector<Tensor> arguments, Trace* trace) const {
  std::vector<Tensor> tensors = std::move(arguments);
  tensors.resize(slot_count_);
  for (const auto& stage : stages_) {
    check_cancelled();
    stage->run(tensors, trace);
  }
  std::vector<Tensor> results;
  results.reserve(outputs_.size());
  for (const auto& [slot, constant] : outputs_)
    results.push_back(constant != nullptr ? constant->fact.value : tensors[slot]);
  return results;
}

}  // namespace strop
