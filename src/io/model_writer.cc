#include "io/model_writer.h"

#include <algorithm>
#include <map>

#include "io/attribute_proto.h"
#include "io/onnx_fields.h"
#include "io/value_info.h"
#include "io/value_names.h"

namespace strop {
namespace {

/// Before IR 4 every initializer had to be an input too, which a subgraph's cannot be.
constexpr int64_t kIrWithConstants = 4;
constexpr int64_t kIrWithFunctions = 8;
constexpr int64_t kIrWithFunctionValueInfo = 10;
/// For a model that was built in memory and states none.
constexpr int64_t kDefaultIr = 10;
/// Imported where only the writer's own nodes need the default domain. `Identity` takes every kind of value in it.
constexpr int kDefaultOpset = 16;

/// The version that each domain's nodes have.
using UsedDomains = std::map<std::string, int>;

/// Whether the facts of a node's outputs give their ONNX types. They do not where an output may be an optional.
bool can_declare_outputs(const Node& node) {
  return !node.is("Optional") && !node.is("Identity") && !node.is("If") && !node.is("Loop");
}

/// Given names for inferred sizes, ONNX Runtime fuses each residual Add with its layer normalisation, and on a CPU that
/// kernel makes a BERT about a tenth slower.
Fact without_size_names(const Fact& fact) {
  Fact result = fact.type();
  if (!result.shape) return result;
  for (Dim& dim : *result.shape) {
    if (!dim.name().empty()) dim = Dim::unknown();
  }
  return result;
}

/// Standard operators choose their mode by the number of outputs, so those left out at the end are not listed.
size_t listed_outputs(const Node& node) {
  size_t count = node.outputs().size();
  if (!node.domain.empty() || node.is("Split") || !node.subgraphs().empty()) return count;
  while (count > 1 && node.output(count - 1) == nullptr) --count;
  return count;
}

/// Writes a main graph or a function, and everything nested in it.
class GraphWriter {
 public:
  GraphWriter(const Graph& root, ExternalLayout* external, UsedDomains& used)
      : names_(root), external_(external), used_(used) {}

  Message encode_graph(const Graph& graph) {
    namespace field = fields::graph;
    Message message;
    add_nodes(graph, field::kNode, message);
    message.add_bytes(field::kName, graph.name.empty() ? "graph" : graph.name);
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      if (const Tensor& tensor = graph.input_ports[i].default_value) {
        message.add_message(field::kInitializer, encode_tensor(tensor, names_.of(*graph.inputs()[i]), external_));
      }
    }
    for (const Value* constant : graph.constants()) {
      message.add_message(field::kInitializer, encode_tensor(constant->fact.value, names_.of(*constant), external_));
    }
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const Value& input = *graph.inputs()[i];
      message.add_message(field::kInput, encode_port(names_.of(input), graph.input_ports[i], input.fact));
    }
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const Port& port = graph.output_ports[i];
      message.add_message(field::kOutput, encode_port(names_.of_output(port), port, graph.outputs()[i]->fact));
    }
    add_value_infos(graph, field::kValueInfo, message);
    message.add_encoded(graph.extra_fields);
    return message;
  }

  /// Everything but the imports.
  Message encode_function(const Function& function, int64_t ir_version) {
    namespace field = fields::function;
    const Graph& body = *function.body;
    Message message;
    message.add_bytes(field::kName, function.name);
    message.add_bytes(field::kDomain, function.domain);
    if (!function.overload.empty()) message.add_bytes(field::kOverload, function.overload);
    for (const Value* input : body.inputs()) message.add_bytes(field::kInput, names_.of(*input));
    for (const Port& port : body.output_ports) message.add_bytes(field::kOutput, names_.of_output(port));
    for (const std::string& name : function.attribute_names) message.add_bytes(field::kAttributeName, name);
    for (const Attribute& attribute : function.attribute_defaults) {
      message.add_message(field::kAttribute, encode_attribute(attribute, nullptr, [&](const Graph& graph) {
                            return GraphWriter(graph, external_, used_).encode_graph(graph);
                          }));
    }
    for (const Value* constant : body.constants()) message.add_message(field::kNode, encode_constant_node(*constant));
    add_nodes(body, field::kNode, message);
    if (ir_version >= kIrWithFunctionValueInfo) add_value_infos(body, field::kValueInfo, message);
    message.add_encoded(function.extra_fields);
    return message;
  }

 private:
  void add_nodes(const Graph& graph, uint32_t number, Message& message) {
    UniqueNames node_names;  // ONNX Runtime refuses two nodes of one name.
    for (const Node& node : graph.nodes()) message.add_message(number, encode_node(node, node_names));
    UniqueNames copies;
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const std::string& from = names_.of(*graph.outputs()[i]);
      const std::string& to = names_.of_output(graph.output_ports[i]);
      if (from != to && copies.claim(to)) message.add_message(number, encode_identity(from, to));
    }
  }

  Message encode_node(const Node& node, UniqueNames& node_names) {
    namespace field = fields::node;
    used_.emplace(node.domain, node.version);
    Message message;
    for (const Value* input : node.inputs()) message.add_bytes(field::kInput, name_of_operand(input));
    for (const Value* output : node.outputs().first(listed_outputs(node))) {
      message.add_bytes(field::kOutput, name_of_operand(output));
    }
    if (!node.name.empty()) message.add_bytes(field::kName, node_names.make(node.name));
    message.add_bytes(field::kOpType, node.op_type);
    // Other engines look for external data in no other node.
    ExternalLayout* external = node.is("Constant") ? external_ : nullptr;
    for (const Attribute& attribute : node.attributes) {
      message.add_message(field::kAttribute, encode_attribute(attribute, external,
                                                              [&](const Graph& graph) { return encode_graph(graph); }));
    }
    if (!node.domain.empty()) message.add_bytes(field::kDomain, node.domain);
    message.add_encoded(node.extra_fields);
    return message;
  }

  Message encode_identity(std::string_view from, std::string_view to) {
    used_.emplace("", 0);
    Message message;
    message.add_bytes(fields::node::kInput, from);
    message.add_bytes(fields::node::kOutput, to);
    message.add_bytes(fields::node::kOpType, "Identity");
    return message;
  }

  /// A function has no initializers.
  Message encode_constant_node(const Value& constant) {
    used_.emplace("", 0);
    Message message;
    message.add_bytes(fields::node::kOutput, names_.of(constant));
    message.add_bytes(fields::node::kOpType, "Constant");
    message.add_message(fields::node::kAttribute, encode_attribute({"value", constant.fact.value}, external_, {}));
    return message;
  }

  void add_value_infos(const Graph& graph, uint32_t number, Message& message) const {
    const auto is_output = [&](const Use& use) { return use.node == &graph.sink(); };
    for (const Node& node : graph.nodes()) {
      if (!can_declare_outputs(node) || node.is("Constant")) continue;
      for (const Value* value : node.outputs()) {
        if (value == nullptr || !has_onnx_type(value->fact) || std::ranges::any_of(value->uses(), is_output)) continue;
        message.add_message(
            number, encode_value_info(names_.of(*value), node.op ? without_size_names(value->fact) : value->fact));
      }
    }
  }

  std::string_view name_of_operand(const Value* value) const {
    return value != nullptr ? std::string_view(names_.of(*value)) : std::string_view();
  }

  ValueNames names_;
  ExternalLayout* external_;
  UsedDomains& used_;
};

/// Writes `imports`, then any domain that nodes use and `imports` lacks.
void add_imports(const std::vector<OpsetImport>& imports, UsedDomains used, const Model& model, uint32_t number,
                 Message& message) {
  const auto add = [&](std::string_view domain, int version) {
    Message opset;
    opset.add_bytes(fields::opset::kDomain, domain);
    opset.add_integer(fields::opset::kVersion, version);
    message.add_message(number, opset);
  };
  for (const auto& [domain, version] : imports) {
    add(domain, version);
    used.erase(domain);
  }
  for (auto [domain, version] : used) {
    if (version == 0) version = model.opset(domain);
    if (version == 0) version = domain.empty() ? kDefaultOpset : 1;
    add(domain, version);
  }
}

int64_t ir_version_of(const Model& model) {
  if (model.ir_version <= 0) return kDefaultIr;
  return std::max(model.ir_version, model.functions.empty() ? kIrWithConstants : kIrWithFunctions);
}

}  // namespace

Message encode_model(const Model& model, ExternalLayout* external) {
  const int64_t ir_version = ir_version_of(model);
  Message message;
  message.add_integer(fields::model::kIrVersion, ir_version);
  message.add_encoded(model.extra_fields);
  UsedDomains used;
  message.add_message(fields::model::kGraph, GraphWriter(*model.graph, external, used).encode_graph(*model.graph));
  for (const Function& function : model.functions) {
    UsedDomains used_inside;
    Message encoded = GraphWriter(*function.body, external, used_inside).encode_function(function, ir_version);
    add_imports(function.opsets, used_inside, model, fields::function::kOpsetImport, encoded);
    message.add_message(fields::model::kFunction, encoded);
  }
  // Last, so that a file which is cut short between two fields lacks imports and is refused.
  if (model.opsets.empty() && used.empty()) used.emplace("", 0);
  add_imports(model.opsets, used, model, fields::model::kOpsetImport, message);
  return message;
}

}  // namespace strop
