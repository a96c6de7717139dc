#include "mutate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "graph/copy.h"

namespace strop::fuzz {
namespace {

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kExtremes[] = {kMax,      kMax - 1,        -kMax - 1,    -kMax, kMax / 2 + 1, 1LL << 40, 1LL << 32,
                                 1LL << 31, (1LL << 31) - 1, -(1LL << 31), 65536, 1000,         -1000,     64,
                                 33};
constexpr double kReals[] = {0, -0.0, 1, -1, 0.5, 2, 1e-30, 1e9, -1e9, 1e19, 3e38, INFINITY, -INFINITY, NAN};
constexpr int64_t kMaxElements = 2048;

/// Everything in a model that can change, at any depth.
struct Parts {
  explicit Parts(Model& model) {
    add(*model.graph);
    for (const Function& function : model.functions) add(*function.body);
  }

  void add(Graph& graph) {
    values.insert(values.end(), graph.inputs().begin(), graph.inputs().end());
    for (Value* constant : graph.constants()) values.push_back(constant);
    for (Node& node : graph.nodes()) {
      nodes.push_back(&node);
      for (Value* output : node.outputs()) {
        if (output != nullptr) values.push_back(output);
      }
      for (Graph* subgraph : node.subgraphs()) add(*subgraph);
    }
  }

  std::vector<Node*> nodes;
  std::vector<Value*> values;
};

class Mutator {
 public:
  Mutator(Model& model, unsigned seed) : model_(model), parts_(model), random_(seed) {}

  void mutate() {
    if (parts_.nodes.empty()) return;
    Node& node = *pick(parts_.nodes);
    const size_t choice = below(20);
    if (choice < 6 && node.attributes.size() > 0) return change_attribute(node);
    if (choice < 13) return change_operand(node);
    if (choice < 15) return resize_everywhere();
    if (choice < 17) return change_input_kind();
    if (choice < 19) return rewire(node);
    if (one_in(2)) return retype_everywhere();
    if (!model_.opsets.empty()) model_.opsets[below(model_.opsets.size())].version = 1 + below(28);
  }

  void cross(const Model& donor) {
    if (parts_.nodes.empty() || donor.graph->nodes().empty()) return;
    Graph& graph = *model_.graph;
    if (one_in(2) || graph.outputs().empty() || donor.graph->inputs().empty()) {
      Node& node = *pick(parts_.nodes);
      for (const Attribute& attribute : donor.graph->nodes().front().attributes) {
        if (!std::holds_alternative<std::shared_ptr<Graph>>(attribute.value))
          node.attributes.set(attribute.name, attribute.value);
      }
      return;
    }
    ValueMap map = {{donor.graph->inputs()[0], graph.outputs()[0]}};
    for (size_t i = 1; i < donor.graph->inputs().size(); ++i) {
      map[donor.graph->inputs()[i]] = graph.add_input(donor.graph->input_ports[i]);
    }
    graph.remove_output(0);
    for (Value* result : copy_body(*donor.graph, graph, nullptr, map)) graph.add_output({}, result);
  }

 private:
  size_t below(size_t bound) { return random_() % bound; }
  bool one_in(size_t n) { return below(n) == 0; }
  template <typename List>
  auto pick(const List& list) -> std::decay_t<decltype(list[0])> {
    return list[below(std::size(list))];
  }

  int64_t any_size() { return one_in(4) ? below(70) : below(5); }
  DType any_dtype() { return static_cast<DType>(1 + below(static_cast<size_t>(DType::kSequence) - 1)); }

  void change(int64_t& value) { value = one_in(3) ? pick(kExtremes) : static_cast<int64_t>(below(12)) - 4; }
  void change(double& value) { value = one_in(2) ? pick(kReals) : (static_cast<double>(below(64)) - 16) / 4; }
  void change(float& value) {
    double wide;
    change(wide);
    value = static_cast<float>(wide);
  }
  void change(std::string& text) {
    const size_t position = below(text.size() + 1);
    const std::string_view alphabet = ",.->ijkab ([\\*+{1\xc3";
    text.replace(position, below(3), below(3), pick(alphabet));
  }
  template <typename T>
  void change(std::vector<T>& list) {
    if (list.empty() || one_in(8)) return list.push_back(list.empty() ? T() : pick(list));
    if (one_in(8)) return list.resize(below(list.size()));
    change(list[below(list.size())]);
    if (one_in(6)) list.assign(list.size(), pick(list));
  }
  void change(Tensor& tensor) {
    if (one_in(10)) {
      tensor = refilled(tensor, any_dtype(), tensor.shape());
    } else if (tensor.size() == 0 || !is_numeric(tensor.dtype()) || one_in(2)) {
      tensor = refilled(tensor, tensor.dtype(), changed_shape(tensor.shape()));
    } else if (is_float(tensor.dtype())) {
      tensor = with_changed_element(tensor, tensor.to_doubles());
    } else {
      tensor = with_changed_element(tensor, tensor.to_ints());
    }
  }
  void change(std::shared_ptr<Graph>& graph) {
    if (!graph->outputs().empty()) graph->remove_output(below(graph->outputs().size()));
  }
  void change(OpaqueAttribute&) {}
  void change(AttributeReference& reference) { change(reference.name); }

  template <typename Wide>
  Tensor with_changed_element(const Tensor& tensor, std::vector<Wide> values) {
    change(values[below(values.size())]);
    Tensor result(tensor.dtype(), tensor.shape());
    result.assign(std::span<const Wide>(values));
    return result;
  }

  Shape changed_shape(Shape shape) {
    const auto position = shape.begin() + below(shape.size() + 1);
    if (position == shape.end() || one_in(8)) {
      shape.insert(position, one_in(2) ? 1 : any_size());
    } else if (one_in(6)) {
      shape.erase(position);
    } else {
      // An empty tensor can have enormous other sizes.
      *position = element_count(shape) == 0 && one_in(2) ? pick(kExtremes) : any_size();
    }
    return shape;
  }

  /// Repeats the elements of `tensor`, as far as the types allow.
  static Tensor refilled(const Tensor& tensor, DType dtype, const Shape& shape) {
    const int64_t count = element_count(shape);
    if (count > kMaxElements) return tensor;
    if (dtype == DType::kString) return Tensor::from_strings(shape, std::vector<std::string>(count, "1 a"));
    if (tensor.size() == 0 || !is_numeric(dtype) || !is_numeric(tensor.dtype())) return Tensor::zeros(dtype, shape);
    const Tensor repeated =
        tensor.reshaped({tensor.size()}).broadcast_to({ceil_div(count, tensor.size()), tensor.size()});
    return repeated.strided({count}, Ints{1}).reshaped(shape).cast(dtype);
  }

  void change_attribute(Node& node) {
    Attribute attribute = *(node.attributes.begin() + below(node.attributes.size()));
    const bool holds_graph = std::holds_alternative<std::shared_ptr<Graph>>(attribute.value);
    if (one_in(8) && !holds_graph) return node.attributes.erase(attribute.name);
    std::visit([&](auto& value) { change(value); }, attribute.value);
    node.attributes.set(attribute.name, attribute.value);
  }

  Port* port_of(const Value& value) const {
    for (size_t i = 0; i < value.graph().inputs().size(); ++i) {
      if (value.graph().inputs()[i] == &value) return &value.graph().input_ports[i];
    }
    return nullptr;
  }

  /// Applies `edit` to a constant or to an input's default.
  void edit_tensor(Value& value, const std::function<void(Tensor&)>& edit) const {
    Port* port = port_of(value);
    Tensor tensor = port != nullptr ? port->default_value : value.fact.value;
    if (!tensor) return;
    edit(tensor);
    value.fact = Fact::of(tensor);
    if (port != nullptr) *port = {.name = port->name, .declared = value.fact.type(), .default_value = tensor};
  }

  void change_operand(Node& node) {
    Value* operand = node.input(below(node.inputs().size() + 1));
    edit_tensor(operand != nullptr ? *operand : *pick_value(), [&](Tensor& tensor) { change(tensor); });
  }

  /// Operands must often agree on a size, so it changes in all at once.
  void resize_everywhere() {
    const Shape sizes = any_tensor_shape();
    if (sizes.empty()) return;
    const int64_t from = pick(sizes);
    const int64_t to = std::ranges::count(sizes, 0) > 0 && one_in(2) ? pick(kExtremes) : any_size();
    for (Value* value : parts_.values) {
      edit_tensor(*value, [&](Tensor& tensor) {
        Shape shape = tensor.shape();
        std::ranges::replace(shape, from, to);
        if (shape != tensor.shape()) tensor = refilled(tensor, tensor.dtype(), shape);
      });
    }
  }

  void retype_everywhere() {
    const DType from = pick_value()->fact.dtype;
    const DType to = any_dtype();
    for (Value* value : parts_.values) {
      if (value->fact.dtype != from) continue;
      edit_tensor(*value, [&](Tensor& tensor) { tensor = refilled(tensor, to, tensor.shape()); });
    }
  }

  /// Constants are folded and packed, and unknown sizes are checked only at run time.
  void change_input_kind() {
    Graph& graph = *model_.graph;
    if (graph.inputs().empty()) return;
    const size_t i = below(graph.inputs().size());
    Port& port = graph.input_ports[i];
    if (port.default_value && one_in(2)) {
      graph.inputs()[i]->replace_uses_with(graph.add_constant(port.default_value));
      return graph.remove_input(i);
    }
    port.encoded.clear();
    graph.inputs()[i]->fact = {};
    if (!port.declared.shape || port.declared.shape->empty() || one_in(4)) return port.declared.shape.reset();
    (*port.declared.shape)[below(port.declared.rank())] =
        one_in(2) ? Dim::unknown() : Dim::symbol(one_in(2) ? "n" : "m");
  }

  void rewire(Node& node) {
    Graph& graph = node.graph();
    if (one_in(4)) {
      const Node& copy = graph.add_node(without_subgraphs(node), node.inputs(), below(node.outputs().size() + 3));
      for (Value* output : copy.outputs()) graph.add_output({}, output);
      return;
    }
    Value* value = one_in(4) ? nullptr : pick_value();
    if (value != nullptr && !value->graph().contains(graph)) return;
    if (value != nullptr && one_in(4)) return graph.add_output({}, value);
    node.set_input(below(node.inputs().size() + 1), value);
  }

  NodeInfo without_subgraphs(const Node& node) const {
    NodeInfo info = node;
    if (!node.subgraphs().empty()) info.attributes = {};
    return info;
  }

  Value* pick_value() {
    if (parts_.values.empty()) fail("the model has no values");
    return pick(parts_.values);
  }

  Shape any_tensor_shape() {
    const Fact& fact = pick_value()->fact;
    return fact.has_static_shape() ? to_shape(*fact.shape) : Shape();
  }

  Model& model_;
  Parts parts_;
  std::minstd_rand random_;
};

}  // namespace

void mutate(Model& model, unsigned seed) { Mutator(model, seed).mutate(); }

void cross(Model& model, const Model& donor, unsigned seed) { Mutator(model, seed).cross(donor); }

}  // namespace strop::fuzz
