#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "graph/graph.h"

namespace strop {

/// Hands out names that differ from each other.
class UniqueNames {
 public:
  /// Whether `name` was free.
  bool claim(const std::string& name) { return last_suffix_.emplace(name, 0).second; }
  /// `stem`, with a number after it if it is taken.
  std::string make(const std::string& stem);

 private:
  std::unordered_map<std::string, size_t> last_suffix_;
};

/// The names that the values of a graph and of its subgraphs have in a file. The graph's own ports keep theirs, and
/// any other value keeps its name unless another has it.
class ValueNames {
 public:
  explicit ValueNames(const Graph& graph);

  const std::string& of(const Value& value) const { return values_.at(&value); }
  /// Where this differs from the name of the value that feeds the port, an `Identity` must join the two.
  const std::string& of_output(const Port& port) const { return *outputs_.at(&port); }

 private:
  void name_ports(const Graph& graph);
  void name_body(const Graph& graph);
  void request(std::string& slot, const std::string& wish);

  UniqueNames names_;
  std::unordered_map<const Value*, std::string> values_;
  std::unordered_map<const Port*, std::string> copies_;
  std::unordered_map<const Port*, const std::string*> outputs_;
  /// Slots that hold a wish which was taken. They are numbered last, so that they take no other value's name.
  std::vector<std::string*> clashes_;
};

}  // namespace strop
