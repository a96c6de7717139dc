#include "session/defaults.h"

namespace strop {

bool keeps_weights_as_inputs(const Graph& graph) {
  int64_t balance = 0;
  for (const Port& port : graph.input_ports) balance += port.default_value.size();
  for (const Value* constant : graph.constants()) balance -= constant->fact.value.size();
  return balance > kMaxSymbolicElements;
}

void make_defaults_constant(Graph& graph) {
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Port& port = graph.input_ports[i];
    if (port.default_value) graph.inputs()[i]->replace_uses_with(graph.add_constant(port.default_value, port.name));
  }
}

}  // namespace strop
