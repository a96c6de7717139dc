#include "runtime/folding.h"

#include <algorithm>
#include <unordered_map>

#include "base/cancel.h"
#include "base/memory.h"
#include "ops/evaluate.h"
#include "ops/infer.h"
#include "runtime/faults.h"

namespace strop {

Outcome infer_and_fold(const Region& region, const Node& node, const std::vector<const Fact*>& inputs) {
  // Larger results would make each plan slow and big.
  constexpr int64_t kLargestFolded = 1 << 15;

  std::vector<Fact> results = infer_outputs(node, inputs);
  bool all_known = true;
  bool sizing = false;
  int64_t elements = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    Fact& result = results[i];
    if (i > 0 && node.output(i) == nullptr) continue;
    if (!result.has_static_shape() || size_of(result.dtype) == 0 || result.dtype == DType::kString) {
      fail("{}: output {} does not follow from these inputs", describe(node), i);
    }
    const int64_t size = result.size().value();
    // Even a view has to fit, which keeps every product of sizes in a kernel far from overflow.
    naming_faults(node, [&] { check_memory(size, size_of(result.dtype)); });
    result.value = size == 0 ? Tensor(result.dtype, to_shape(result.dims())) : result.known_value();
    result.symbolic.reset();
    all_known &= result.is_constant();
    sizing |= region.sizing.contains(node.output(i));
    elements = std::max(elements, size);
  }
  if (all_known) return {std::move(results), std::nullopt};

  const auto is_known = [&](const Fact* input) { return input == nullptr || input->is_constant(); };
  if (!node.op->random && std::ranges::all_of(inputs, is_known) && (sizing || elements <= kLargestFolded)) {
    check_cancelled();
    std::vector<Tensor> operands;
    for (const Fact* input : inputs) operands.push_back(input != nullptr ? input->value : Tensor());
    std::vector<Tensor> values = evaluate(node, operands);
    for (size_t i = 0; i < results.size(); ++i) results[i].value = std::move(values[i]);
    return {std::move(results), std::nullopt};
  }
  Cost cost;
  try {
    cost = node.op->cost(inputs, results);
  } catch (const Unknown&) {  // It depends on data.
  }
  return {std::move(results), cost};
}

bool infer_region(const Region& region, std::span<const Fact> inputs, std::span<Fact> outputs) {
  std::unordered_map<const Value*, Fact> facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].has_static_shape() || (region.sizing.contains(region.inputs[i]) && !inputs[i].is_constant()))
      return false;
    facts.emplace(region.inputs[i], inputs[i]);
  }
  try {
    for (const Node* node : region.nodes) {
      std::vector<const Fact*> operands;
      for (const Value* input : node->inputs())
        operands.push_back(input == nullptr ? nullptr : (facts.contains(input) ? &facts.at(input) : &input->fact));
      Outcome outcome = infer_and_fold(region, *node, operands);
      for (size_t i = 0; i < outcome.outputs.size(); ++i) facts[node->output(i)] = std::move(outcome.outputs[i]);
    }
  } catch (const Error&) {
    return false;
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = facts.at(region.outputs[i]);
  return true;
}

}  // namespace strop
