#include "optimize/census.h"

#include "graph/walk.h"
#include "targets/condition.h"

namespace strop {
namespace {

size_t stored_size(const Tensor& tensor) {
  if (!tensor) return 0;
  if (tensor.dtype() != DType::kString) return ceil_div(tensor.size() * bits_of(tensor.dtype()), 8);
  size_t bytes = 0;
  for (const std::string_view text : tensor.data<std::string_view>()) bytes += text.size();
  return bytes;
}

}  // namespace

Census take_census(const Model& model) {
  Census census;
  for_each_graph(model, [&](const Graph& graph) {
    for (const Port& port : graph.input_ports) census.weight_bytes += stored_size(port.default_value);
    for (const Value* constant : graph.constants()) census.weight_bytes += stored_size(constant->fact.value);
    for (const Node& node : graph.nodes()) {
      ++census.nodes;
      ++census.operators[operator_name(node)];
      for (const Attribute& attribute : node.attributes) {
        if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) census.weight_bytes += stored_size(*tensor);
      }
    }
  });
  return census;
}

}  // namespace strop
