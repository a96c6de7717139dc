#include "io/model_reader.h"

#include <limits>
#include <optional>
#include <unordered_map>

#include "base/limits.h"
#include "io/attribute_proto.h"
#include "io/metadata.h"
#include "io/onnx_fields.h"
#include "io/value_info.h"

namespace strop {
namespace {

using Messages = std::vector<std::string_view>;

/// Attributes are looked up by a linear search.
constexpr size_t kMaxAttributes = 1024;

std::string canonical_domain(std::string_view domain) { return std::string(domain == "ai.onnx" ? "" : domain); }

/// Where a domain is imported twice the later version counts, as in ONNX's own checker.
std::vector<OpsetImport> decode_opsets(const Messages& messages) {
  std::vector<OpsetImport> opsets;
  std::unordered_map<std::string, size_t> positions;
  for (const std::string_view message : messages) {
    std::string domain;
    int64_t version = 0;
    for (FieldReader field(message); field.next();) {
      if (field.number() == fields::opset::kDomain) domain = canonical_domain(field.bytes());
      if (field.number() == fields::opset::kVersion) version = field.integer();
    }
    if (version < 0 || version > std::numeric_limits<int>::max()) fail("{} is not an opset version", version);
    const auto [position, is_new] = positions.emplace(domain, opsets.size());
    if (is_new) opsets.push_back({domain});
    opsets[position->second].version = static_cast<int>(version);
  }
  return opsets;
}

/// The values that a graph's nodes can name. The keys point into the file.
struct Scope {
  const Scope* outer = nullptr;
  int depth = 0;
  std::unordered_map<std::string_view, Value*> values;

  Value* find(std::string_view name) const {
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    return outer != nullptr ? outer->find(name) : nullptr;
  }

  void define(std::string_view name, Value* value) {
    if (!values.emplace(name, value).second) fail("the value '{}' is defined twice", name);
  }
};

using Versions = std::unordered_map<std::string, int>;

Versions versions_of(const std::vector<OpsetImport>& opsets) {
  Versions versions;
  for (const OpsetImport& opset : opsets) versions[opset.domain] = opset.version;
  return versions;
}

/// Reads a main graph or a function, and everything nested in it.
class GraphReader {
 public:
  /// Without `source_nodes`, nodes get no origins: those of a function take their caller's.
  GraphReader(const TensorSource& source, int64_t ir_version, const Versions& model_versions,
              std::vector<SourceNode>* source_nodes)
      : source_(source), ir_version_(ir_version), model_versions_(model_versions), source_nodes_(source_nodes) {}

  void read_graph(std::string_view message, Graph& graph, const Scope* outer) {
    Scope scope{outer, outer != nullptr ? outer->depth + 1 : 0};
    if (scope.depth > kMaxNesting) fail("subgraphs nest more than {} deep, which is the limit", kMaxNesting);
    Messages nodes, inputs, outputs, hints;
    std::vector<Initializer> initializers;
    for (FieldReader field(message); field.next();) {
      switch (field.number()) {
        case fields::graph::kNode:
          nodes.push_back(field.bytes());
          break;
        case fields::graph::kName:
          graph.name = field.bytes();
          break;
        case fields::graph::kInput:
          inputs.push_back(field.bytes());
          break;
        case fields::graph::kOutput:
          outputs.push_back(field.bytes());
          break;
        case fields::graph::kValueInfo:
          hints.push_back(field.bytes());
          break;
        case fields::graph::kInitializer:
          initializers.push_back(
              {find_bytes(field.bytes(), fields::tensor::kName), decode_tensor(field.bytes(), source_).tensor});
          break;
        case fields::graph::kSparseInitializer:
          initializers.push_back(
              {find_bytes(find_bytes(field.bytes(), fields::sparse_tensor::kValues), fields::tensor::kName),
               decode_sparse_tensor(field.bytes(), source_).tensor});
          break;
        default:
          graph.extra_fields += field.encoded();
      }
    }
    scope.values.reserve(nodes.size() + inputs.size() + initializers.size());
    add_inputs_and_constants(inputs, initializers, graph, scope);
    add_nodes(nodes, graph, scope);
    for (const std::string_view hint : hints) read_hint(hint, scope);
    for (const std::string_view output : outputs) add_output(decode_port(output), graph, scope);
  }

  Function read_function(std::string_view message) {
    Function function{.body = std::make_shared<Graph>()};
    Messages nodes, inputs, outputs, hints, opsets, defaults;
    for (FieldReader field(message); field.next();) {
      switch (field.number()) {
        case fields::function::kName:
          function.name = field.bytes();
          break;
        case fields::function::kDomain:
          function.domain = canonical_domain(field.bytes());
          break;
        case fields::function::kOverload:
          function.overload = field.bytes();
          break;
        case fields::function::kAttributeName:
          function.attribute_names.emplace_back(field.bytes());
          break;
        case fields::function::kAttribute:
          defaults.push_back(field.bytes());
          break;
        case fields::function::kOpsetImport:
          opsets.push_back(field.bytes());
          break;
        case fields::function::kNode:
          nodes.push_back(field.bytes());
          break;
        case fields::function::kInput:
          inputs.push_back(field.bytes());
          break;
        case fields::function::kOutput:
          outputs.push_back(field.bytes());
          break;
        case fields::function::kValueInfo:
          hints.push_back(field.bytes());
          break;
        default:
          function.extra_fields += field.encoded();
      }
    }
    function.opsets = decode_opsets(opsets);
    function_versions_ = versions_of(function.opsets);
    try {
      Scope scope;
      std::vector<PendingGraph> default_graphs;
      function.attribute_defaults = read_attributes(defaults, false, default_graphs);
      for (const auto& [graph, encoded] : default_graphs) {
        read_graph(encoded, *graph, &scope);
        graph->sort();
      }
      Graph& body = *function.body;
      for (const std::string_view name : inputs) scope.define(name, body.add_input({.name = std::string(name)}));
      add_nodes(nodes, body, scope);
      for (const std::string_view hint : hints) read_hint(hint, scope);
      for (const std::string_view name : outputs) add_output({.name = std::string(name)}, body, scope);
      body.sort();
    } catch (const WireError&) {
      throw;
    } catch (const Error& error) {
      fail("function '{}': {}", function.name, error.what());
    }
    return function;
  }

 private:
  struct Initializer {
    std::string_view name;
    Tensor tensor;
  };

  struct PendingGraph {
    std::shared_ptr<Graph> graph;
    std::string_view encoded;
  };

  /// A node whose operands are looked up once every value of its graph has a name, so that order does not matter.
  struct PendingNode {
    Node* node;
    Messages inputs;
    std::vector<PendingGraph> subgraphs;
  };

  static Port decode_port(std::string_view message) {
    Port port = decode_value_info(message);
    if (port.name.empty()) fail("a graph has an input or output without a name");
    port.encoded = message;
    return port;
  }

  void add_inputs_and_constants(const Messages& inputs, const std::vector<Initializer>& initializers, Graph& graph,
                                Scope& scope) const {
    std::unordered_map<std::string_view, const Tensor*> unclaimed;
    for (const auto& [name, tensor] : initializers) unclaimed[name] = &tensor;
    // Nobody can override the initializer of a subgraph.
    const bool has_defaults = ir_version_ >= 4 && scope.outer == nullptr;
    for (const std::string_view message : inputs) {
      const std::string_view name = find_bytes(message, fields::value_info::kName);
      if (!has_defaults && unclaimed.contains(name)) continue;
      Port port = decode_port(message);
      if (const auto initializer = unclaimed.extract(name)) set_default(port, *initializer.mapped());
      scope.define(name, graph.add_input(std::move(port)));
    }
    for (const Initializer& initializer : initializers) {
      if (const auto last = unclaimed.extract(initializer.name)) {
        scope.define(initializer.name, graph.add_constant(*last.mapped(), std::string(initializer.name)));
      }
    }
  }

  static void set_default(Port& port, const Tensor& tensor) {
    if (port.declared.dtype == DType::kUndefined) port.declared.dtype = tensor.dtype();
    if (port.declared.dtype != tensor.dtype() ||
        (port.declared.shape && !may_equal(*port.declared.shape, to_dims(tensor.shape())))) {
      fail("input '{}' is declared as {}, but its initializer is {}", port.name, describe(port.declared),
           describe(tensor));
    }
    port.default_value = tensor;
  }

  void add_nodes(const Messages& messages, Graph& graph, Scope& scope) {
    std::vector<PendingNode> pending;
    pending.reserve(messages.size());
    for (const std::string_view message : messages) pending.push_back(add_node(message, graph, scope));
    for (const auto& [node, inputs, subgraphs] : pending) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        Value* value = inputs[i].empty() ? nullptr : scope.find(inputs[i]);
        if (value == nullptr && !inputs[i].empty())
          fail("{} reads '{}', which nothing defines", describe(*node), inputs[i]);
        node->set_input(i, value);
      }
      for (const auto& [subgraph, encoded] : subgraphs) read_graph(encoded, *subgraph, &scope);
    }
  }

  PendingNode add_node(std::string_view message, Graph& graph, Scope& scope) {
    PendingNode pending;
    NodeInfo info;
    Messages outputs, attributes;
    for (FieldReader field(message); field.next();) {
      switch (field.number()) {
        case fields::node::kInput:
          pending.inputs.push_back(field.bytes());
          break;
        case fields::node::kOutput:
          outputs.push_back(field.bytes());
          break;
        case fields::node::kName:
          info.name = field.bytes();
          break;
        case fields::node::kOpType:
          info.op_type = field.bytes();
          break;
        case fields::node::kDomain:
          info.domain = canonical_domain(field.bytes());
          break;
        case fields::node::kAttribute:
          attributes.push_back(field.bytes());
          break;
        default:
          info.extra_fields += field.encoded();
      }
    }
    const std::string_view label = info.name.empty() && !outputs.empty() ? outputs[0] : std::string_view(info.name);
    if (info.op_type.empty()) fail("node '{}' has no operator", label);
    info.version = version_of(info.domain);
    try {
      const bool is_constant = info.domain.empty() && info.op_type == "Constant";
      info.attributes = read_attributes(attributes, is_constant, pending.subgraphs);
    } catch (const WireError&) {
      throw;
    } catch (const Error& error) {
      fail("{} node '{}': {}", info.op_type, label, error.what());
    }
    if (source_nodes_ != nullptr) {
      info.origins = {static_cast<uint32_t>(source_nodes_->size())};
      source_nodes_->push_back({std::string(label), info.op_type});
    }
    pending.node = &graph.add_node(std::move(info), {}, outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].empty()) {
        pending.node->drop_output(i);
      } else {
        pending.node->output(i)->name = outputs[i];
        scope.define(outputs[i], pending.node->output(i));
      }
    }
    return pending;
  }

  Attributes read_attributes(const Messages& messages, bool of_constant, std::vector<PendingGraph>& subgraphs) const {
    if (messages.size() > kMaxAttributes)
      fail("it has {} attributes, and the limit is {}", messages.size(), kMaxAttributes);
    Attributes attributes;
    for (const std::string_view message : messages) {
      auto [name, value] = decode_attribute(message, source_, of_constant, [&](std::string_view encoded) {
        subgraphs.push_back({std::make_shared<Graph>(), encoded});
        return subgraphs.back().graph;
      });
      if (of_constant && name == "sparse_value" && std::holds_alternative<Tensor>(value)) name = "value";
      if (attributes.has(name)) fail("it has the attribute '{}' twice", name);
      attributes.set(std::move(name), std::move(value));
    }
    return attributes;
  }

  int version_of(const std::string& domain) const {
    for (const Versions* versions : {&function_versions_, &model_versions_}) {
      if (const auto found = versions->find(domain); found != versions->end()) return found->second;
    }
    if (domain.empty()) fail("the model uses ONNX's standard operators, but imports no opset for them");
    return 1;
  }

  /// A fact cannot say "optional", so the writer would declare such a value wrongly.
  static void apply_hint(const Port& hint, Value& value) {
    if (value.producer() != nullptr && !hint.is_optional && hint.declared.dtype != DType::kUndefined) {
      value.fact = hint.declared;
    }
  }

  static void read_hint(std::string_view message, const Scope& scope) {
    const auto found = scope.values.find(find_bytes(message, fields::value_info::kName));
    if (found != scope.values.end() && found->second->producer() != nullptr) {
      apply_hint(decode_value_info(message), *found->second);
    }
  }

  static void add_output(Port port, Graph& graph, const Scope& scope) {
    Value* value = scope.find(port.name);
    if (value == nullptr) fail("nothing defines the output '{}'", port.name);
    if (&value->graph() == &graph) apply_hint(port, *value);
    graph.add_output(std::move(port), value);
  }

  const TensorSource& source_;
  int64_t ir_version_;
  const Versions& model_versions_;
  Versions function_versions_;
  std::vector<SourceNode>* source_nodes_;
};

}  // namespace

Model decode_model(std::string_view message, const TensorSource& source) {
  Model model;
  Messages graphs, opsets, functions;
  for (FieldReader field(message); field.next();) {
    switch (field.number()) {
      case fields::model::kIrVersion:
        model.ir_version = field.integer();
        break;
      case fields::model::kGraph:
        graphs.push_back(field.bytes());
        break;
      case fields::model::kOpsetImport:
        opsets.push_back(field.bytes());
        break;
      case fields::model::kFunction:
        functions.push_back(field.bytes());
        break;
      default:
        model.extra_fields += field.encoded();
    }
  }
  if (graphs.size() != 1) throw WireError(graphs.empty() ? "it has no graph" : "it has more than one graph");
  model.opsets = decode_opsets(opsets);
  if (model.opsets.empty()) {
    // Imports came with IR 3. They follow the graph, so a file cut off just there still parses.
    if (model.ir_version != 1 && model.ir_version != 2) throw WireError("it imports no opset");
    model.opsets.push_back({"", 1});
  }

  const Versions versions = versions_of(model.opsets);
  GraphReader(source, model.ir_version, versions, &model.source_nodes).read_graph(graphs[0], *model.graph, nullptr);
  model.graph->sort();
  metadata_of(model);  // So that damage there shows now, with the file's name.
  for (const std::string_view function : functions) {
    model.functions.push_back(GraphReader(source, model.ir_version, versions, nullptr).read_function(function));
  }
  return model;
}

}  // namespace strop
