#include "quantize/layers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "graph/walk.h"
#include "io/files.h"
#include "ops/infer.h"

namespace strop::quant {
namespace {

class Names {
 public:
  std::string unique(const std::string& wanted) {
    std::string name = wanted;
    for (int suffix = 2; !taken_.insert(name).second; ++suffix) name = fmt::format("{}_{}", wanted, suffix);
    return name;
  }

 private:
  std::unordered_set<std::string> taken_;
};

/// What the user knows the node as.
std::string name_for(const Node& node, const Model& model) {
  if (!node.name.empty()) return node.name;
  for (const uint32_t origin : node.origins) {
    if (model.source_nodes[origin].op_type == node.op_type) return model.source_nodes[origin].name;
  }
  return node.origins.empty() ? node.op_type : model.source_nodes[node.origins[0]].name;
}

void release(const Tensor& weights) {
  release_pages({reinterpret_cast<const char*>(weights.bytes()), weights.byte_size()});
}

bool is_finite(const Tensor& weights) {
  bool finite = true;
  for (int64_t i = 0; i < weights.size(); ++i) {
    float x;
    std::memcpy(&x, weights.bytes() + i * sizeof x, sizeof x);
    finite &= std::isfinite(x);
  }
  release(weights);
  return finite;
}

bool is_product(const Node& node) { return node.is("Conv") || node.is("MatMul") || node.is("Gemm"); }

/// Why the node cannot be a layer, or nothing.
std::string_view obstacle(const Node& node, bool matrices_only) {
  if (node.graph().owner() != nullptr) return "it is inside a subgraph";
  if (!is_product(node)) return "it has no integer form that engines share";
  if (node.is("Conv") && matrices_only) return "this mode quantises only matrix products";
  const Value& weights = *node.input(1);
  if (weights.producer() != nullptr && weights.producer()->is("DequantizeLinear")) return "it is quantised already";
  if (weights.is_input()) return "its weights are an input of the model";
  if (!weights.is_constant()) return "it multiplies two activations";
  if (weights.fact.dtype != DType::kF32) return "its weights are not float32";
  if (node.input(0)->is_constant() || weights.fact.value.size() == 0) return "it has no work to do at run time";
  if (!node.is("Conv") && weights.fact.rank() != 2) return "its weights are not one matrix";
  const Attributes& attributes = node.attributes;
  if (attributes.flag("transA") || attributes.number("alpha", 1) != 1 || attributes.number("beta", 1) != 1)
    return "it scales or transposes its input";
  const int64_t outputs = weights.fact.value.dim(node.is("Conv") || attributes.flag("transB") ? 0 : 1);
  if (const Value* bias = node.input(2);
      bias != nullptr && !(bias->is_constant() && bias->fact.value.shape() == Shape{outputs}))
    return "its bias is not a constant for each output";
  return is_finite(weights.fact.value) ? "" : "its weights are not all finite";
}

Smoothing smoothing_of(const Value& value, const Operand& operand, const std::vector<Layer>& layers) {
  if (operand.channels == 0) return Smoothing::kNowhere;
  const Node* producer = value.producer();
  const bool feeds_only_layers = value.uses().size() == operand.readers.size() && producer != nullptr;
  if (std::ranges::count(layers, value.name, &Layer::result) > 0) {
    const bool commutes = feeds_only_layers && !producer->is("Clip") && !operand.channels_last;
    return commutes ? Smoothing::kIntoProducer : Smoothing::kNowhere;
  }
  if (!operand.channels_last) return Smoothing::kNowhere;
  const auto is_per_channel = [&](const Value* input) {
    return input == nullptr || (input->is_constant() && input->fact.value.shape() == Shape{operand.channels});
  };
  const bool absorbs = feeds_only_layers && producer->is("LayerNormalization") && value.index() == 0 &&
                       is_per_channel(producer->input(1)) && is_per_channel(producer->input(2));
  return absorbs ? Smoothing::kIntoProducer : Smoothing::kIntoMul;
}

}  // namespace

void Filters::rescale(std::span<const float> inputs, std::span<const float> divisors) {
  for (int64_t output = 0; !inputs.empty() && output < outputs; ++output) {
    float* weight = row(output).data();
    for (const float factor : inputs.subspan(first_channel(output), depth)) {
      for (int64_t tap = 0; tap < taps; ++tap) *weight++ *= factor;
    }
  }
  divide_along(values, 0, divisors);
}

Filters Layer::filters() const {
  const Tensor values =
      output_axis == 0 ? weights.clone() : weights.strided({outputs(), channels()}, Ints{1, outputs()});
  release(weights);
  const int64_t depth = values.dim(1);
  return {values, outputs(), depth, values.size() / outputs() / depth, groups};
}

Tensor Layer::in_own_order(const Tensor& filters) const {
  return output_axis == 0 ? filters : filters.transposed(Ints{1, 0});
}

bool has_weights_as_inputs(const Model& model) {
  const Graph& graph = *model.graph;
  const auto is_weights = [](const Use& use) { return is_product(*use.node) && use.index == 1; };
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    if (graph.input_ports[i].default_value && std::ranges::any_of(graph.inputs()[i]->uses(), is_weights)) return true;
  }
  return false;
}

void settle_names(Model& model) {
  Graph& graph = *model.graph;
  Names node_names, value_names;
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    graph.inputs()[i]->name = value_names.unique(graph.input_ports[i].name);
  std::vector<SourceNode> sources;
  for (Node& node : graph.nodes()) {
    node.name = node_names.unique(printable(name_for(node, model)));
    sources.push_back({node.name, node.op_type});
    for (Value* output : node.outputs()) {
      if (output != nullptr)
        output->name = value_names.unique(output->name.empty() ? node.name + "_output" : printable(output->name));
    }
  }
  for_each_node(model, [](Node& node) { node.origins.clear(); });
  uint32_t position = 0;
  for (Node& node : graph.nodes()) node.origins = {position++};
  model.source_nodes = std::move(sources);
}

Layers find_layers(Model& model, const std::vector<std::string>& excluded, bool matrices_only) {
  infer(*model.graph);
  for (const std::string& name : excluded) {
    const auto is_named = [&](const Node& node) { return is_excluded(node, {name}); };
    if (std::ranges::none_of(model.graph->nodes(), is_named))
      fail("cannot exclude '{}': the simplified model has no node of that name or type", name);
  }
  Layers found;
  std::map<std::string, const Value*> values;
  for_each_graph(*model.graph, [&](Graph& graph) {
    for (const Node& node : graph.nodes()) {
      if (!is_product(node) && !node.is("ConvTranspose") && !node.is("LSTM") && !node.is("GRU")) continue;
      if (const std::string_view reason =
              is_excluded(node, excluded) ? "it was excluded" : obstacle(node, matrices_only);
          !reason.empty()) {
        found.skipped.push_back({node.name, node.op_type, std::string(reason)});
        continue;
      }
      const Layer layer{.name = node.name,
                        .op = node.op_type,
                        .input = node.input(0)->name,
                        .result = node.is("Conv") ? after_activation(node.output())->name : "",
                        .weights = node.input(1)->fact.value,
                        .output_axis = node.is("Conv") || node.attributes.flag("transB") ? 0U : 1U,
                        .groups = node.attributes.integer("group", 1)};
      Operand& operand =
          found.operands.try_emplace(layer.input, Operand{{}, layer.channels(), !layer.is_conv()}).first->second;
      if (operand.channels != layer.channels() || operand.channels_last == layer.is_conv()) operand.channels = 0;
      operand.readers.push_back(found.layers.size());
      found.layers.push_back(layer);
      values[layer.input] = node.input(0);
    }
  });
  for (auto& [name, operand] : found.operands)
    operand.smoothing = smoothing_of(*values.at(name), operand, found.layers);
  return found;
}

bool is_excluded(const Node& node, const std::vector<std::string>& excluded) {
  return std::ranges::count(excluded, node.name) + std::ranges::count(excluded, node.op_type) > 0;
}

Node* only_reader(const Value& value) {
  if (value.uses().size() != 1) return nullptr;
  Node* reader = value.uses()[0].node;
  return !reader->is_sink() && &reader->graph() == &value.graph() ? reader : nullptr;
}

Value* after_activation(Value* value) {
  const Node* reader = only_reader(*value);
  const bool activates = reader != nullptr && (reader->is("Relu") || reader->is("Clip")) && reader->input(0) == value;
  return activates ? reader->output() : value;
}

void divide_along(Tensor& tensor, size_t axis, std::span<const float> divisors) {
  if (divisors.empty() || tensor.size() == 0) return;
  const int64_t inner = dense_strides(tensor.shape())[axis];
  std::vector<float> factors(divisors.size());
  std::ranges::transform(divisors, factors.begin(), [](float divisor) { return 1 / divisor; });
  const std::span<float> values = tensor.mutable_data<float>();
  for (float* x = values.data(); x != values.data() + values.size();) {
    if (inner == 1) {
      for (size_t i = 0; i < factors.size(); ++i) x[i] *= factors[i];
      x += factors.size();
      continue;
    }
    for (const float factor : factors) {
      for (int64_t i = 0; i < inner; ++i) x[i] *= factor;
      x += inner;
    }
  }
}

}  // namespace strop::quant
