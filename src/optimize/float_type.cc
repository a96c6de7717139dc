#include "optimize/float_type.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "graph/walk.h"
#include "ops/infer.h"

namespace strop {
namespace {

constexpr float kLargestHalf = 65504;
constexpr float kSmallestHalf = 0x1p-24F;

constexpr int kNever = kNewestOpset + 1;
/// Operators that take float32 but not float16, and the first opset in which they take both.
constexpr std::pair<std::string_view, int> kLateHalves[] = {
    {"Celu", 28},           {"CumSum", 14},          {"DequantizeLinear", 19},    {"DynamicQuantizeLinear", kNever},
    {"IsInf", 20},          {"QLinearConv", kNever}, {"QLinearMatMul", 21},       {"NonMaxSuppression", kNever},
    {"QuantizeLinear", 19}, {"Range", 27},           {"TfIdfVectorizer", kNever}, {"DequantizePacked", kNever}};

/// Whether this operand is float32 whatever the data's type.
bool is_always_single(const Node& node, size_t index) {
  return (node.is("Resize") || node.is("Upsample")) && index > 0;
}

class Converter {
 public:
  Converter(const Model& model, DType to, const FloatTypeOptions& options)
      : to_(to), from_(to == DType::kF16 ? DType::kF32 : DType::kF16), opset_(model.opset()), options_(options) {}

  /// `retypes_ports` is false for the body of a node that keeps the old type.
  void convert(Graph& graph, bool retypes_ports) {
    for (size_t i = 0; retypes_ports && i < graph.inputs().size(); ++i) {
      Port& port = graph.input_ports[i];
      if (port.is_optional) continue;
      retype(port);
      retype(*graph.inputs()[i]);
    }
    std::vector<Node*> nodes;
    for (Node& node : graph.nodes()) nodes.push_back(&node);
    for (Node* node : nodes) convert(*node);
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const bool retypes = retypes_ports && !graph.output_ports[i].is_optional;
      if (retypes && was_old(graph.outputs()[i])) retype(graph.output_ports[i]);
      supply(graph.sink(), i, retypes ? to_ : from_);
    }
  }

  size_t kept() const { return kept_; }

 private:
  bool was_old(const Value* value) const {
    return value != nullptr && (value->fact.dtype == from_ || retyped_.contains(value));
  }

  bool any_was_old(std::span<Value* const> values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return was_old(value); });
  }

  /// A mask of -3e38 must not become infinite, nor an epsilon zero.
  Tensor convert(const Tensor& tensor) const {
    if (to_ != DType::kF16) return tensor.cast(to_);
    Tensor clamped = tensor.clone();
    for (float& x : clamped.mutable_data<float>()) {
      if (std::isfinite(x)) x = std::clamp(x, -kLargestHalf, kLargestHalf);
      if (tensor.size() == 1 && x != 0 && std::abs(x) < kSmallestHalf) x = std::copysign(kSmallestHalf, x);
    }
    return clamped.cast(to_);
  }

  void retype(Port& port) const {
    if (port.declared.dtype != from_) return;
    port.declared.dtype = to_;
    port.encoded.clear();
    if (port.default_value) port.default_value = convert(port.default_value);
  }

  void retype(Value& value) {
    if (value.fact.dtype != from_) return;
    value.fact = value.fact.type();
    value.fact.dtype = to_;
    retyped_.insert(&value);
  }

  /// Sizes past 2048 are not exact in float16, so scalars and vectors that come from shapes alone stay as they are.
  bool computes_sizes(const Node& node) {
    const auto is_size = [&](const Value* value) { return sizes_.contains(value); };
    const auto is_fixed = [&](const Value* value) {
      return value == nullptr || value->is_constant() || is_size(value);
    };
    const bool found = node.op && (node.op->reads_only_shapes || (std::ranges::any_of(node.inputs(), is_size) &&
                                                                  std::ranges::all_of(node.inputs(), is_fixed)));
    if (!found || !node.subgraphs().empty()) return false;
    for (const Value* output : node.outputs()) {
      if (output != nullptr && output->fact.shape && output->fact.rank() <= 1) sizes_.insert(output);
    }
    return !node.op->reads_only_shapes && is_size(node.output());
  }

  bool takes_new_type(const Node& node) const {
    const auto is_opaque = [](const Value* value) {
      return value != nullptr && (value->fact.dtype == DType::kUndefined || is_container(value->fact.dtype));
    };
    if (!node.op || !node.domain.empty() || node.is("BitCast") || node.op_type.starts_with("Optional")) return false;
    if (std::ranges::any_of(node.inputs(), is_opaque) || std::ranges::any_of(node.outputs(), is_opaque)) return false;
    if (to_ != DType::kF16) return true;
    // Its statistics are float32 whatever the data's type.
    if (node.is("LayerNormalization") && (node.output(1) != nullptr || node.output(2) != nullptr)) return false;
    return std::ranges::none_of(kLateHalves,
                                [&](const auto& late) { return node.is(late.first) && node.version < late.second; });
  }

  void retype_attributes(Node& node) const {
    const auto code = static_cast<int64_t>(to_);
    for (const char* name : {"to", "dtype", "output_dtype"}) {
      if (node.attributes.has(name)) node.attributes.set(name, code);
    }
    // These make float32 where they are not told otherwise.
    if (node.is("RandomNormal") || node.is("RandomUniform")) node.attributes.set("dtype", code);
    if (node.op_type.ends_with("Window") || node.is("MelWeightMatrix")) node.attributes.set("output_datatype", code);
    if (node.is("ConstantOfShape")) {
      const bool has_value = node.attributes.has("value");
      node.attributes.set("value", has_value ? convert(node.attributes.get<Tensor>("value")) : Tensor::zeros(to_, {1}));
    }
  }

  void convert(Node& node) {
    if (node.is("Constant")) return;  // Its readers convert it.
    const bool converts = !(to_ == DType::kF16 && computes_sizes(node)) && takes_new_type(node) &&
                          !(options_.keeps && options_.keeps(node));
    if (!converts && (any_was_old(node.inputs()) || any_was_old(node.outputs()))) ++kept_;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      supply(node, i, !converts ? from_ : is_always_single(node, i) ? DType::kF32 : to_);
    }
    for (Graph* subgraph : node.subgraphs()) convert(*subgraph, converts);
    if (!converts || !any_was_old(node.outputs())) return;
    retype_attributes(node);
    for (Value* output : node.outputs()) {
      if (output != nullptr) retype(*output);
    }
  }

  /// Makes input `index` of `reader` a `dtype`, if it had the old type.
  void supply(Node& reader, size_t index, DType dtype) {
    Value* value = reader.input(index);
    if (!was_old(value) || value->fact.dtype == dtype) return;
    Graph& graph = value->is_constant() ? value->graph() : reader.graph();
    Value*& converted = conversions_[{value, &graph}];
    if (converted == nullptr && value->is_constant()) {
      converted = graph.add_constant(convert(value->fact.value), value->name);
    } else if (converted == nullptr) {
      NodeInfo cast{.op_type = "Cast",
                    .version = opset_,
                    .attributes = {{"to", static_cast<int64_t>(dtype)}},
                    .origins = reader.origins};
      converted = graph.add_node(std::move(cast), {&value, 1}, 1, &reader).output();
      converted->name = fmt::format("{}_{}", value->name, name_of(dtype));
      converted->fact.dtype = dtype;
    }
    reader.set_input(index, converted);
  }

  DType to_;
  DType from_;
  int opset_;
  const FloatTypeOptions& options_;
  size_t kept_ = 0;
  std::unordered_set<const Value*> retyped_;
  std::unordered_set<const Value*> sizes_;
  std::map<std::pair<const Value*, const Graph*>, Value*> conversions_;
};

}  // namespace

size_t convert_float_type(Model& model, DType to, const FloatTypeOptions& options) {
  if (to != DType::kF16 && to != DType::kF32) fail("a model can be converted to fp16 or fp32, not {}", name_of(to));
  infer(*model.graph);
  Converter converter(model, to, options);
  converter.convert(*model.graph, !options.keeps_interface);
  for_each_node(model, [](Node& node) { node.op = nullptr; });
  model.graph->collect();
  infer(*model.graph);
  return converter.kept();
}

}  // namespace strop
