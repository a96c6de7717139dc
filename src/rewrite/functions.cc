#include "rewrite/functions.h"

#include <algorithm>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <set>
#include <tuple>

#include "base/cancel.h"
#include "base/limits.h"
#include "graph/copy.h"

namespace strop {
namespace {

// Functions that each call the next one twice would otherwise fill any memory.
constexpr size_t kMostInlinedNodes = 2'000'000;
constexpr protozero::pbf_tag_type kNodeOverloadField = 8;

std::string overload_of(const Node& node) {
  protozero::pbf_reader fields(node.extra_fields);
  return fields.next(kNodeOverloadField, protozero::pbf_wire_type::length_delimited) ? fields.get_string() : "";
}

/// Gives a node of the body the values of the attributes that it takes from the call.
void resolve_references(NodeInfo& info, const Node& call, const Function& function) {
  Attributes resolved;
  for (const Attribute& attribute : info.attributes) {
    const Attribute* source = &attribute;
    if (const auto* reference = std::get_if<AttributeReference>(&attribute.value)) {
      source = call.attributes.find(reference->name);
      if (source == nullptr) source = function.attribute_defaults.find(reference->name);
      if (source == nullptr) continue;
    }
    Attribute::Payload value = source->value;
    if (auto* graph = std::get_if<std::shared_ptr<Graph>>(&value); graph != nullptr && source != &attribute) {
      ValueMap map;
      auto copy = std::make_shared<Graph>();
      copy_graph(**graph, *copy, map);
      *graph = std::move(copy);
    }
    resolved.set(attribute.name, std::move(value));
  }
  info.attributes = std::move(resolved);
}

class Inliner {
 public:
  Inliner(Model& model, Consumer consumer) : model_(model), consumer_(consumer) {
    for (const Function& f : model.functions) functions_.try_emplace({f.domain, f.name, f.overload}, &f);
  }

  size_t run() {
    inline_calls(*model_.graph, 0);
    std::set<const Function*> called;
    find_called(*model_.graph, called);
    std::vector<Function> kept;
    for (Function& function : model_.functions) {
      if (called.contains(&function)) kept.push_back(std::move(function));
    }
    model_.functions = std::move(kept);
    return calls_;
  }

 private:
  const Function* callee(const Node& node) const {
    const auto found = functions_.find({node.domain, node.op_type, overload_of(node)});
    return found != functions_.end() ? found->second : nullptr;
  }

  bool can_inline(const Function& function) const {
    return consumer_ == Consumer::kEngine || std::ranges::all_of(function.opsets, [&](const OpsetImport& opset) {
             return model_.opset(opset.domain) == 0 || model_.opset(opset.domain) == opset.version;
           });
  }

  void inline_calls(Graph& graph, int depth) {
    std::vector<Node*> nodes;
    for (Node& node : graph.nodes()) nodes.push_back(&node);
    for (Node* node : nodes) visit(*node, depth);
  }

  void visit(Node& node, int depth) {
    if (depth > kMaxNesting) {
      fail("{}: functions and subgraphs nest deeper than {}, or a function calls itself", describe(node), kMaxNesting);
    }
    const Function* function = callee(node);
    if (function != nullptr && can_inline(*function)) {
      for (Node* added : expand(node, *function)) visit(*added, depth + 1);
    } else {
      for (Graph* subgraph : node.subgraphs()) inline_calls(*subgraph, depth + 1);
    }
  }

  /// Returns the nodes that take the call's place.
  std::vector<Node*> expand(Node& call, const Function& function) {
    check_cancelled();
    const Graph& body = *function.body;
    if (call.inputs().size() > body.inputs().size() || call.outputs().size() > body.outputs().size()) {
      fail("{} has more inputs or outputs than its function", describe(call));
    }
    for (const OpsetImport& opset : function.opsets) {
      if (model_.opset(opset.domain) == 0) model_.opsets.push_back(opset);
    }
    const NodeEditor edit = [&](NodeInfo& info) {
      if (++inlined_nodes_ > kMostInlinedNodes) fail("the functions expand to over {} nodes", kMostInlinedNodes);
      resolve_references(info, call, function);
      info.name = call.name.empty() || info.name.empty() ? "" : call.name + "/" + info.name;
      info.origins = call.origins;
    };
    ValueMap map;
    for (size_t i = 0; i < body.inputs().size(); ++i) map[body.inputs()[i]] = call.input(i);
    for (const Value* constant : body.constants()) {
      map[constant] = call.graph().add_constant(constant->fact.value, constant->name);
    }
    std::vector<Node*> added;
    for (const Node& node : body.nodes()) added.push_back(&copy_node(node, call.graph(), &call, map, edit));
    for (size_t i = 0; i < call.outputs().size(); ++i) {
      Value* output = call.output(i);
      if (output == nullptr || output->uses().empty()) continue;
      Value* result = map[body.outputs()[i]];
      if (result == nullptr) fail("{}: its function does not compute output {}", describe(call), i);
      if (!body.outputs()[i]->is_input()) result->name = output->name;
      output->replace_uses_with(result);
    }
    call.graph().erase(call);
    ++calls_;
    return added;
  }

  void find_called(const Graph& root, std::set<const Function*>& called) const {
    std::vector<const Graph*> pending = {&root};
    while (!pending.empty()) {
      const Graph* graph = pending.back();
      pending.pop_back();
      for (const Node& node : graph->nodes()) {
        const Function* function = callee(node);
        if (function != nullptr && called.insert(function).second) pending.push_back(function->body.get());
        for (const Graph* subgraph : node.subgraphs()) pending.push_back(subgraph);
      }
    }
  }

  Model& model_;
  Consumer consumer_;
  std::map<std::tuple<std::string, std::string, std::string>, const Function*> functions_;
  size_t calls_ = 0;
  size_t inlined_nodes_ = 0;
};

}  // namespace

size_t inline_functions(Model& model, Consumer consumer) {
  if (model.functions.empty()) return 0;
  const size_t calls = Inliner(model, consumer).run();
  model.graph->collect();
  return calls;
}

}  // namespace strop
