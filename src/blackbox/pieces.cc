#include "blackbox/pieces.h"

#include <algorithm>
#include <unordered_set>

#include "graph/copy.h"
#include "ops/builder.h"
#include "ops/infer.h"
#include "optimize/interface.h"
#include "rewrite/simplify.h"

namespace strop::blackbox {
namespace {

// Moving a byte takes about as long as this many FLOPs, on processors and accelerators alike.
constexpr double kFlopsPerByte = 4;
constexpr size_t kMostTypesInLabel = 4;

std::vector<Value*> operands_of(const Node& node) {
  std::vector<Value*> operands = node.captures();
  operands.insert(operands.begin(), node.inputs().begin(), node.inputs().end());
  std::erase(operands, nullptr);
  return operands;
}

bool can_cross(const Fact& fact) { return !is_container(fact.dtype) && fact.dtype != DType::kString; }

bool has_same_size(const Value* a, const Value* b) {
  return b != nullptr && a->fact.has_static_shape() && b->fact.has_static_shape() && a->fact.size() == b->fact.size();
}

/// Fixes the sizes and folds what then follows from them, as the compiler of an accelerator would.
void specialise(Model& model, std::span<const NamedTensor> inputs) {
  SizeOptions sizes;
  for (const auto& [name, tensor] : inputs) {
    model.graph->input_ports[find_input(*model.graph, name)].default_value = {};
    if (!is_container(tensor.dtype())) sizes.shapes[name] = tensor.shape();
  }
  freeze_defaults(*model.graph);
  fix_input_shapes(model, sizes);
  simplify(model, {.level = Level::kBasic});
}

/// Copies the nodes that compute `value` from constants, such as the dequantisation of a weight.
void copy_constant_part(const Value* value, Graph& to, ValueMap& map) {
  if (map.contains(value) || value->producer() == nullptr) return;
  for (const Value* operand : operands_of(*value->producer())) copy_constant_part(operand, to, map);
  copy_node(*value->producer(), to, nullptr, map);
}

std::string label_of(const std::vector<std::string>& types) {
  std::string label;
  for (size_t i = 0; i < std::min(types.size(), kMostTypesInLabel); ++i) label += (i > 0 ? "+" : "") + types[i];
  return types.size() > kMostTypesInLabel ? label + "+..." : label;
}

}  // namespace

Steps::Steps(Model model, std::span<const NamedTensor> inputs) : model_(std::move(model)) {
  specialise(model_, inputs);
  const Graph& graph = *model_.graph;
  const auto add_flow = [&](const Value* value) -> Flow& {
    return flows_[value] = {.born = steps_.size(), .name = fmt::format("cut_{}", flows_.size())};
  };
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto given = std::ranges::find(inputs, graph.input_ports[i].name, &NamedTensor::name);
    add_flow(graph.inputs()[i]).tensor = given != inputs.end() ? given->tensor : Tensor();
  }
  for (const Node& node : graph.nodes()) {
    bool varies = false;
    for (const Value* operand : operands_of(node)) {
      if (const auto flow = flows_.find(operand); flow != flows_.end()) {
        flow->second.last_read = steps_.size();
        varies = true;
      }
    }
    if (!varies) continue;
    steps_.push_back(&node);
    for (const Value* output : node.outputs()) {
      if (output != nullptr) add_flow(output);
    }
    const Cost cost = cost_of(node);
    effort_before_.push_back(effort_before_.back() + 1 + cost.flops + kFlopsPerByte * cost.bytes);
  }
  for (const Value* output : graph.outputs()) {
    if (flows_.contains(output)) flows_[output].last_read = size();
  }
  if (steps_.empty()) fail("the model computes nothing from its inputs, so there is nothing to time");
}

Seam Steps::seam(size_t cut) const {
  for (const auto& [value, flow] : flows_) {
    if (flow.born > 0 && flow.born <= cut && cut <= flow.last_read && flow.last_read < size() &&
        !can_cross(value->fact))
      return Seam::kImpossible;
  }
  const Node& next = *steps_[cut];
  if (next.is("DequantizeLinear")) return Seam::kOpen;
  bool is_epilogue = false;
  for (const Value* operand : operands_of(next)) {
    const Node* producer = operand->producer();
    if (producer == nullptr || !flows_.contains(operand)) continue;
    if (producer->is("DequantizeLinear") || producer->is("Pad")) return Seam::kLikelyFused;
    is_epilogue |= has_same_size(operand, next.output());
  }
  if (cost_of(next).matrix_flops > 0) return Seam::kOpen;
  return is_epilogue ? Seam::kLikelyFused : Seam::kPlausible;
}

std::vector<const Value*> Steps::inputs_of(Range range) const {
  std::vector<const Value*> inputs;
  for (size_t i = range.begin; i < range.end; ++i) {
    for (const Value* operand : operands_of(*steps_[i])) {
      const auto flow = flows_.find(operand);
      if (flow != flows_.end() && flow->second.born <= range.begin && std::ranges::count(inputs, operand) == 0)
        inputs.push_back(operand);
    }
  }
  return inputs;
}

std::vector<const Value*> Steps::outputs_of(Range range) const {
  std::vector<const Value*> outputs;
  for (size_t i = range.begin; i < range.end; ++i) {
    for (const Value* output : steps_[i]->outputs()) {
      if (output != nullptr && flows_.at(output).last_read >= range.end) outputs.push_back(output);
    }
  }
  return outputs;
}

Model Steps::empty_model() const {
  Model model;
  model.ir_version = std::max<int64_t>(model_.ir_version, 4);  // From which an initializer need not be an input.
  model.opsets = model_.opsets;
  model.graph->name = "piece";
  return model;
}

Piece Steps::piece(Range range) const {
  Piece piece{empty_model()};
  piece.model.functions = model_.functions;
  Graph& graph = *piece.model.graph;
  ValueMap map;
  for (const Value* input : inputs_of(range)) {
    const Flow& flow = flows_.at(input);
    Port port{.name = flow.name, .declared = Fact::of(flow.tensor).type(), .is_optional = !flow.tensor};
    if (!flow.tensor) port.declared = input->fact.type();
    map[input] = graph.add_input(std::move(port));
    if (flow.tensor) piece.inputs.push_back({flow.name, flow.tensor});
  }
  for (size_t i = range.begin; i < range.end; ++i) {
    for (const Value* operand : operands_of(*steps_[i])) copy_constant_part(operand, graph, map);
    copy_node(*steps_[i], graph, nullptr, map);
  }
  for (const Value* output : outputs_of(range))
    graph.add_output({.name = flows_.at(output).name, .declared = output->fact.type()}, map.at(output));
  return piece;
}

void Steps::record(Range range, std::span<const NamedTensor> outputs) {
  const std::vector<const Value*> wanted = outputs_of(range);
  for (size_t i = 0; i < wanted.size(); ++i) {
    Flow& flow = flows_.at(wanted[i]);
    auto found = std::ranges::find(outputs, flow.name, &NamedTensor::name);
    if (found == outputs.end() && outputs.size() == wanted.size()) found = outputs.begin() + static_cast<ptrdiff_t>(i);
    if (found == outputs.end()) fail("the engine returned no output for '{}'", wanted[i]->name);
    // Accelerators answer in their own types, and pad shapes to four axes.
    const Fact& fact = wanted[i]->fact;
    Tensor tensor = found->tensor;
    if (is_numeric(fact.dtype) && fact.dtype != tensor.dtype()) tensor = tensor.cast(fact.dtype);
    if (fact.has_static_shape() && can_cross(fact)) tensor = tensor.reshaped(to_shape(fact.dims()));
    flow.tensor = std::move(tensor);
  }
}

double Steps::bytes_of(const Value* value) const {
  const auto flow = flows_.find(value);
  if (flow != flows_.end() && flow->second.tensor) return static_cast<double>(flow->second.tensor.byte_size());
  if (!value->fact.has_static_shape()) return 0;
  return static_cast<double>(value->fact.size().value()) * static_cast<double>(size_of(value->fact.dtype));
}

Traffic Steps::traffic(Range range) const {
  Traffic traffic;
  for (const Value* input : inputs_of(range)) traffic.input_bytes += bytes_of(input);
  for (const Value* output : outputs_of(range)) traffic.output_bytes += bytes_of(output);
  std::unordered_set<const Value*> weights;
  for (size_t i = range.begin; i < range.end; ++i) {
    for (const Value* operand : operands_of(*steps_[i])) {
      // A run reads only a few rows of a table.
      const bool is_table = steps_[i]->is("Gather") && operand == steps_[i]->input(0);
      if (!is_table && !flows_.contains(operand) && weights.insert(operand).second)
        traffic.weight_bytes += bytes_of(operand);
    }
  }
  return traffic;
}

double Steps::crossing_bytes(Range range, size_t cut) const {
  double bytes = 0;
  for (const Value* input : inputs_of({cut, range.end})) {
    if (flows_.at(input).born > range.begin) bytes += bytes_of(input);
  }
  return bytes;
}

NodeProfile Steps::describe(Range range) const {
  NodeProfile group{.kernel = "group", .usage = {.calls = 1}};
  std::vector<std::string> types, matrix_types;
  size_t main = range.begin;
  for (size_t i = range.begin; i < range.end; ++i) {
    const Node& node = *steps_[i];
    const Cost cost = cost_of(node);
    group.usage.cost += cost;
    if (std::ranges::count(types, node.op_type) == 0) types.push_back(node.op_type);
    if (cost.matrix_flops > 0 && std::ranges::count(matrix_types, node.op_type) == 0)
      matrix_types.push_back(node.op_type);
    if (effort({i, i + 1}) > effort({main, main + 1})) main = i;
  }
  group.op = label_of(matrix_types.empty() ? types : matrix_types);
  for (size_t i = range.begin; i < range.end; ++i) {
    // Of the user's nodes that a step came from, the others were folded away.
    const Node& node = *steps_[i];
    SourceNode source{node.name, node.op_type};
    for (const uint32_t origin : node.origins) {
      const SourceNode& candidate = model_.source_nodes.at(origin);
      if (candidate.op_type == node.op_type && node.name.empty()) source = candidate;
    }
    if (i == main) group.name = source.name;
    group.fused.push_back(std::move(source));
  }
  return group;
}

Piece Steps::empty_piece(int64_t input_elements, int64_t output_elements) const {
  Piece piece{empty_model(), {{"x", Tensor::zeros(DType::kF32, {1, input_elements})}}};
  constexpr int kOldestOpset = 11;
  piece.model.opsets = {{"", std::max(model_.opset(), kOldestOpset)}};
  Graph& graph = *piece.model.graph;
  Builder b(graph, nullptr, piece.model.opset());
  Value* value = graph.add_input({.name = "x", .declared = Fact::of(piece.inputs[0].tensor).type()});
  if (input_elements > 1) value = b.slice(value, {0}, {1}, {1});
  value = b.add("Relu", {value});
  if (output_elements > 1) value = b.add("Expand", {value, b.ints({1, output_elements})});
  graph.add_output({.name = "y", .declared = value->fact.type()}, value);
  return piece;
}

}  // namespace strop::blackbox
