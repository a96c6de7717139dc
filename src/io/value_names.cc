#include "io/value_names.h"

namespace strop {

std::string UniqueNames::make(const std::string& stem) {
  if (claim(stem)) return stem;
  size_t& suffix = last_suffix_[stem];
  std::string name;
  do {
    name = fmt::format("{}_{}", stem, ++suffix);
  } while (!claim(name));
  return name;
}

ValueNames::ValueNames(const Graph& graph) {
  name_ports(graph);
  name_body(graph);
  for (std::string* slot : clashes_) *slot = names_.make(slot->empty() ? "t" : *slot);
}

void ValueNames::request(std::string& slot, const std::string& wish) {
  slot = wish;
  if (wish.empty() || !names_.claim(wish)) clashes_.push_back(&slot);
}

void ValueNames::name_ports(const Graph& graph) {
  struct Named {
    const Value* value;
    const std::string* name;
  };
  std::unordered_map<std::string_view, Named> ports;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    std::string& slot = values_[graph.inputs()[i]];
    request(slot, graph.input_ports[i].name);
    ports.emplace(graph.input_ports[i].name, Named{graph.inputs()[i], &slot});
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const Port& port = graph.output_ports[i];
    const Value* value = graph.outputs()[i];
    const auto twin = ports.find(port.name);
    if (twin != ports.end() && twin->second.value == value && !port.name.empty()) {
      outputs_[&port] = twin->second.name;
      continue;
    }
    const bool can_rename = &value->graph() == &graph && !values_.contains(value);
    std::string& slot = can_rename ? values_[value] : copies_[&port];
    request(slot, port.name);
    outputs_[&port] = &slot;
    ports.emplace(port.name, Named{value, &slot});
  }
}

void ValueNames::name_body(const Graph& graph) {
  const auto name_value = [&](const Value* value) {
    if (value == nullptr) return;
    if (const auto [slot, is_new] = values_.try_emplace(value); is_new) request(slot->second, value->name);
  };
  for (const Value* constant : graph.constants()) name_value(constant);
  std::vector<const Graph*> subgraphs;
  for (const Node& node : graph.nodes()) {
    for (const Value* output : node.outputs()) name_value(output);
    for (const Graph* subgraph : node.subgraphs()) subgraphs.push_back(subgraph);
  }
  for (const Graph* subgraph : subgraphs) {
    name_ports(*subgraph);
    name_body(*subgraph);
  }
}

}  // namespace strop
