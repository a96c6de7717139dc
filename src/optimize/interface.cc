#include "optimize/interface.h"

#include <algorithm>

#include "ops/builder.h"
#include "ops/infer.h"
#include "rewrite/queries.h"

namespace strop {
namespace {

struct CutPoint {
  Value* value;
  Port port;
};

Value* find_value(Graph& graph, std::string_view name) {
  for (Value* input : graph.inputs()) {
    if (input->name == name) return input;
  }
  for (const Node& node : graph.nodes()) {
    for (Value* output : node.outputs()) {
      if (output != nullptr && output->name == name) return output;
    }
  }
  for (Value* constant : graph.constants()) {
    if (constant->name == name) return constant;
  }
  return nullptr;
}

/// A name may hold colons itself, so the whole text is tried first.
CutPoint find_cut_point(Graph& graph, const std::string& text, const std::vector<Port>& existing) {
  Value* value = find_value(graph, text);
  std::optional<DType> dtype;
  if (const size_t colon = text.rfind(':'); value == nullptr && colon != std::string::npos) {
    dtype = parse_dtype(text.substr(colon + 1));
    if (dtype) value = find_value(graph, text.substr(0, colon));
  }
  if (value == nullptr) fail("the main graph has no tensor '{}'", text);
  const auto found = std::ranges::find(existing, value->name, &Port::name);
  Port port = found != existing.end() ? *found : Port{.name = value->name, .declared = value->fact.type()};
  if (dtype && dtype != port.declared.dtype) {
    port.declared.dtype = *dtype;
    port.encoded.clear();
    if (port.default_value) port.default_value = port.default_value.cast(*dtype);
  }
  if (port.declared.dtype == DType::kUndefined) fail("the type of '{0}' is not known: give it as {0}:TYPE", port.name);
  return {value, std::move(port)};
}

std::vector<CutPoint> find_cut_points(Graph& graph, const std::vector<std::string>& texts,
                                      const std::vector<Port>& existing) {
  std::vector<CutPoint> points;
  for (const std::string& text : texts) {
    CutPoint point = find_cut_point(graph, text, existing);
    if (std::ranges::count(points, point.value, &CutPoint::value) != 0) fail("'{}' is named twice", point.port.name);
    points.push_back(std::move(point));
  }
  return points;
}

}  // namespace

void cut_graph(Model& model, const std::vector<std::string>& inputs, const std::vector<std::string>& outputs) {
  Graph& graph = *model.graph;
  infer(graph);
  const std::vector<CutPoint> starts = find_cut_points(graph, inputs, graph.input_ports);
  const std::vector<CutPoint> ends = find_cut_points(graph, outputs, graph.output_ports);

  while (!ends.empty() && !graph.outputs().empty()) graph.remove_output(graph.outputs().size() - 1);
  for (const auto& [value, port] : ends) {
    graph.add_output(port, Builder(graph, nullptr, model.opset()).cast(value, port.declared.dtype));
  }
  const size_t old_inputs = graph.inputs().size();
  for (const auto& [value, port] : starts) {
    Value* input = graph.add_input(port);
    Builder builder(graph, graph.nodes().empty() ? nullptr : &graph.nodes().front(), model.opset());
    value->replace_uses_with(value->fact.dtype == DType::kUndefined ? input : builder.cast(input, value->fact.dtype));
  }

  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->outputs(), is_read)) graph.erase(**node);
  }
  for (size_t i = old_inputs; i-- > 0;) {
    if (!is_read(graph.inputs()[i])) graph.remove_input(i);
  }
  graph.collect();
}

void drop_outputs(Graph& graph, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const auto found = std::ranges::find(graph.output_ports, name, &Port::name);
    if (found == graph.output_ports.end()) fail("the model has no output '{}'", name);
    if (graph.output_ports.size() == 1) fail("'{}' is the model's last output", name);
    graph.remove_output(found - graph.output_ports.begin());
  }
}

void freeze_defaults(Graph& graph, size_t first) {
  for (size_t i = first; i < graph.inputs().size(); ++i) {
    const Port& port = graph.input_ports[i];
    if (port.default_value) graph.inputs()[i]->replace_uses_with(graph.add_constant(port.default_value, port.name));
  }
  for (size_t i = graph.inputs().size(); i-- > first;) {
    if (graph.input_ports[i].default_value) graph.remove_input(i);
  }
}

void thaw_constants(Graph& graph) {
  for (Value* constant : graph.constants()) {
    const Fact& fact = constant->fact;
    constant->replace_uses_with(
        graph.add_input({.name = constant->name, .declared = fact.type(), .default_value = fact.value}));
  }
}

void declare_output_sizes(Graph& graph) {
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Port& port = graph.output_ports[i];
    const Fact& fact = graph.outputs()[i]->fact;
    if (!fact.shape || !port.declared.shape || fact.rank() != port.declared.rank()) continue;
    for (size_t axis = 0; axis < fact.rank(); ++axis) {
      Dim& declared = (*port.declared.shape)[axis];
      if (!fact.dims()[axis].is_constant() || declared == fact.dims()[axis]) continue;
      declared = fact.dims()[axis];
      port.encoded.clear();
    }
  }
}

std::optional<DType> parse_dtype(std::string_view name) {
  if (name == "fp16" || name == "f16") return DType::kF16;
  if (name == "fp32" || name == "f32") return DType::kF32;
  if (name == "fp64" || name == "f64") return DType::kF64;
  if (name == "bf16") return DType::kBF16;
  for (int number = 1; !is_container(static_cast<DType>(number)); ++number) {
    if (name == name_of(static_cast<DType>(number))) return static_cast<DType>(number);
  }
  return std::nullopt;
}

}  // namespace strop
