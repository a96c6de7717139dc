#include "verify/probe.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "base/convert.h"
#include "base/error.h"

namespace strop {
namespace {

std::unordered_map<std::string, Value*> tensors_by_name(const Graph& graph) {
  std::unordered_map<std::string, Value*> tensors;
  for (size_t i = 0; i < graph.outputs().size(); ++i) tensors.emplace(graph.output_ports[i].name, graph.outputs()[i]);
  for (Value* input : graph.inputs()) tensors.emplace(input->name, input);
  for (Value* constant : graph.constants()) tensors.emplace(constant->name, constant);
  for (const Node& node : graph.nodes()) {
    for (Value* output : node.outputs()) {
      if (output != nullptr) tensors.emplace(output->name, output);
    }
  }
  return tensors;
}

[[noreturn]] void fail_to_find(const Graph& graph, const std::string& name) {
  const auto node = std::ranges::find(graph.nodes(), name, &Node::name);
  if (node != graph.nodes().end() && node->output() != nullptr)
    fail("'{}' is a node, not a tensor: its output is '{}'", name, node->output()->name);
  fail("the model's main graph has no tensor '{}'", name);
}

}  // namespace

void expose_tensors(Model& model, std::span<const std::string> names) {
  Graph& graph = *model.graph;
  const auto tensors = tensors_by_name(graph);
  for (const std::string& name : names) {
    if (!tensors.contains(name)) fail_to_find(graph, name);
    if (std::ranges::count(graph.output_ports, name, &Port::name) == 0) graph.add_output({name}, tensors.at(name));
  }
}

ModelSource with_outputs(const ModelSource& source, std::vector<std::string> names) {
  if (names.empty()) return source;
  return {source.name, [read = source.read, names = std::move(names)] {
            Model model = read();
            expose_tensors(model, names);
            for (size_t i = model.graph->outputs().size(); i-- > 0;) {
              if (std::ranges::count(names, model.graph->output_ports[i].name) == 0) model.graph->remove_output(i);
            }
            return model;
          }};
}

std::vector<NamedTensor> inputs_for(const Graph& graph, std::span<const NamedTensor> inputs) {
  std::vector<NamedTensor> taken;
  for (const auto& [name, tensor] : inputs) {
    const auto port = std::ranges::find(graph.input_ports, name, &Port::name);
    if (tensor && port != graph.input_ports.end()) taken.push_back({name, convert_float(tensor, port->declared.dtype)});
  }
  return taken;
}

std::vector<NamedTensor> run_once(const EngineChoice& engine, Model model, const SessionOptions& options,
                                  std::span<const NamedTensor> inputs) {
  std::vector<NamedTensor> taken = inputs_for(*model.graph, inputs);
  if (!engine.is_in_process())
    return open_engine(engine, {.read = [&] { return model.clone(); }}, options, std::move(taken))->outputs();
  const Session session(std::move(model), options);
  std::vector<NamedTensor> outputs;
  for (Tensor& tensor : session.run(taken))
    outputs.push_back({session.outputs()[outputs.size()].name, std::move(tensor)});
  return outputs;
}

Tensor convert_float(const Tensor& tensor, DType dtype) {
  return is_float(tensor.dtype()) && is_float(dtype) && dtype != tensor.dtype() ? tensor.cast(dtype) : tensor;
}

Difference difference_at(const NamedTensor& expected, std::span<const NamedTensor> actual) {
  const auto found = std::ranges::find(actual, expected.name, &NamedTensor::name);
  if (found == actual.end()) return {std::numeric_limits<double>::infinity(), "it is missing"};
  return measure_difference(convert_float(found->tensor, expected.tensor.dtype()), expected.tensor);
}

bool has_nan(const Tensor& tensor) {
  if (is_container(tensor.dtype())) return std::ranges::any_of(tensor.items(), has_nan);
  if (!is_float(tensor.dtype())) return false;
  constexpr int64_t kChunk = 1024;
  double values[kChunk];
  for (int64_t start = 0; start < tensor.size(); start += kChunk) {
    const int64_t count = std::min(kChunk, tensor.size() - start);
    widen(tensor.dtype(), tensor.bytes() + start * size_of(tensor.dtype()), count, values);
    if (std::any_of(values, values + count, [](double value) { return std::isnan(value); })) return true;
  }
  return false;
}

}  // namespace strop
