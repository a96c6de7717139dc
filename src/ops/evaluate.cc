#include "ops/evaluate.h"

#include <algorithm>
#include <unordered_map>

#include "base/cancel.h"
#include "ops/infer.h"

namespace strop {
namespace {

/// Allocates the outputs whose shapes follow from the inputs. Returns whether the kernel has anything to do.
bool prepare_outputs(const Node& node, std::span<const Tensor> inputs, std::span<Tensor> outputs) {
  std::vector<Fact> facts(inputs.size());
  std::vector<const Fact*> present(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) present[i] = &(facts[i] = Fact::of(inputs[i]));
  }
  const std::vector<Fact> results = infer_outputs(node, present);
  bool has_work = false;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].has_static_shape() && results[i].dtype != DType::kUndefined) {
      outputs[i] = Tensor(results[i].dtype, to_shape(*results[i].shape));
    } else if (!node.op->data_dependent && (i == 0 || node.output(i) != nullptr)) {
      fail("{}: output {} does not follow from these inputs", describe(node), i);
    }
    has_work |= !outputs[i] || outputs[i].size() > 0;
  }
  return has_work;
}

class Interpreter : public SubgraphRunner {
 public:
  std::vector<Tensor> run(const Graph& graph, std::vector<Tensor> arguments) override {
    if (arguments.size() != graph.inputs().size()) {
      fail("graph '{}' takes {} inputs, but got {}", graph.name, graph.inputs().size(), arguments.size());
    }
    for (size_t i = 0; i < arguments.size(); ++i) values_[graph.inputs()[i]] = std::move(arguments[i]);
    for (const Node& node : graph.nodes()) {
      check_cancelled();
      std::vector<Tensor> outputs = evaluate(node, operands(node), this);
      for (size_t i = 0; i < outputs.size(); ++i) values_[node.output(i)] = std::move(outputs[i]);
      for (const Value* input : node.inputs()) {
        if (input != nullptr && input->uses().size() == 1 && &input->graph() == &graph) values_.erase(input);
      }
    }
    return operands(graph.sink());
  }

  std::vector<Tensor> operands(const Node& node) const {
    std::vector<Tensor> tensors(node.inputs().size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const Value* input = node.input(i);
      if (input == nullptr) continue;
      const auto found = values_.find(input);
      if (found == values_.end() && !input->is_constant()) fail("'{}' has no value", input->name);
      tensors[i] = found != values_.end() ? found->second : input->fact.value;
    }
    return tensors;
  }

 private:
  std::unordered_map<const Value*, Tensor> values_;
};

}  // namespace

std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs, SubgraphRunner* subgraphs) {
  if (!node.op) fail("{} is not supported", describe(node));
  // The one operator without `data_dependent` that also takes containers and empty optionals.
  if (node.is("Identity") && inputs.size() == 1 && node.outputs().size() == 1) return {inputs[0]};
  std::vector<Tensor> aligned(inputs.size());
  std::vector<const Tensor*> present(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) present[i] = &(aligned[i] = inputs[i].aligned());
  }
  std::vector<Tensor> outputs(node.outputs().size());
  if (node.subgraphs().empty() && !prepare_outputs(node, aligned, outputs)) return outputs;
  try {
    node.op->reference({present, outputs, subgraphs});
  } catch (const Error& error) {
    fail("{}: {}", describe(node), error.what());
  } catch (const Unknown&) {
    fail("{}: its outputs do not follow from these inputs", describe(node));
  }
  for (Tensor& output : outputs) {
    if (output.dtype() == DType::kString) output = output.clone();  // Its views may point into an input.
  }
  return outputs;
}

std::vector<Tensor> interpret(const Graph& graph, std::vector<Tensor> inputs) {
  return Interpreter().run(graph, std::move(inputs));
}

std::vector<Tensor> evaluate_constant(const Node& node) {
  Interpreter interpreter;
  return evaluate(node, interpreter.operands(node), &interpreter);
}

}  // namespace strop
