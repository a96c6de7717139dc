#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ops/composite.h"
#include "ops/infer.h"
#include "ops/movement.h"
#include "rewrite/functions.h"
#include "rewrite/prepare.h"
#include "rewrite/simplify.h"
#include "serve/rows/flow.h"
#include "serve/rows/rows.h"

namespace strop::serve {
namespace {

using Kind = Flow::Kind;

constexpr std::string_view kRowCount = "rows";

Flow coupled(std::string cause) { return {.kind = Kind::kCoupled, .cause = std::move(cause)}; }

bool draws_random_numbers(const Node& node) {
  return node.op->random || std::ranges::any_of(node.subgraphs(), [](const Graph* body) {
           return std::ranges::any_of(body->nodes(), draws_random_numbers);
         });
}

/// With its functions inlined, and the inputs' defaults as constants.
Model expanded(const Model& source) {
  Model model = source.clone();
  Graph& graph = *model.graph;
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    if (!graph.input_ports[i].default_value) continue;
    graph.inputs()[i]->replace_uses_with(graph.add_constant(graph.input_ports[i].default_value));
    graph.remove_input(i);
  }
  inline_functions(model, Consumer::kEngine);
  return model;
}

class Analysis {
 public:
  /// Fails with the cause.
  void run(Model model) {
    Graph& graph = *model.graph;
    name_sizes(graph);
    infer(graph);
    require_supported(graph);
    expand_composites(graph);
    simplify(model, {.level = Level::kBasic});
    for (const Value* input : graph.inputs()) flows_[input] = {.kind = Kind::kRows};
    for (Node& node : graph.nodes()) visit(node);
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const Value* output = graph.outputs()[i];
      const Flow flow = flow_of(output);
      if (flow.kind == Kind::kCoupled) fail("{}", flow.cause);
      if (flow.kind != Kind::kRows || flow.axis != 0 || output->fact.dim(0) != row_count())
        fail("output '{}' does not have one row for each row of the inputs", graph.output_ports[i].name);
    }
  }

 private:
  Dim new_symbol() { return Dim::symbol(fmt::format("size{}", symbols_++)); }

  /// The model's own names are replaced, so that none can be taken for the rows' symbol or for an unknown.
  void name_sizes(Graph& graph) {
    if (graph.inputs().empty()) fail("the model has no inputs");
    std::unordered_map<std::string, Dim> renamed;
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      const Port& port = graph.input_ports[i];
      const std::optional<Dims>& dims = port.declared.shape;
      if (port.is_optional || !dims || dims->empty() || dims->front().is_constant())
        fail("input '{}' is {}, whose first size is not free", port.name, describe(port.declared));
      if (!dims->front().name().empty()) renamed[std::string(dims->front().name())] = row_count();
    }
    for (size_t i = 0; i < graph.inputs().size(); ++i) {
      Port& port = graph.input_ports[i];
      Dims dims = port.declared.dims();
      dims[0] = row_count();
      for (Dim& dim : std::span(dims).subspan(1)) {
        if (dim.is_constant()) continue;
        dim = dim.name().empty() ? new_symbol()
                                 : renamed.try_emplace(std::string(dim.name()), new_symbol()).first->second;
        if (dim == row_count()) fail("input '{}' has its first size on another axis too", port.name);
      }
      port.declared.shape = graph.inputs()[i]->fact.shape = dims;
    }
  }

  Flow flow_of(const Value* value) const {
    if (value != nullptr && value->is_constant() && value->fact.dtype == DType::kI64 && value->fact.value.size() > 0) {
      const auto [least, most] = std::ranges::minmax(value->fact.value.to_ints());
      if (least >= 0 && most < std::numeric_limits<int32_t>::max()) return {.bound = most + 1};
    }
    const auto found = flows_.find(value);
    return found != flows_.end() ? found->second : Flow();
  }

  /// Exporters index a row with `Range(0, length)`.
  static std::optional<Dim> bound_of(const Node& node, const std::vector<Flow>& inputs) {
    const auto is_just = [&](size_t i, int64_t value) {
      return node.input(i)->fact.has_elements() && node.input(i)->fact.elements() == Dims{value};
    };
    if (node.is("Range") && is_just(0, 0) && is_just(2, 1) && node.output() != nullptr)
      return node.output()->fact.dim(0);
    const bool copies = node.as<Reshaping>() != nullptr || node.is("Expand") ||
                        (node.is("Cast") && node.output() != nullptr && node.output()->fact.dtype == DType::kI64);
    return copies ? inputs[0].bound : std::nullopt;
  }

  std::vector<Flow> flows_from(const Node& node) const {
    const auto for_all = [&](const Flow& flow) { return std::vector<Flow>(node.outputs().size(), flow); };
    std::vector<Flow> inputs;
    for (const Value* input : node.inputs()) inputs.push_back(flow_of(input));
    for (const Value* captured : node.captures()) inputs.push_back(flow_of(captured));
    if (const auto mixed = std::ranges::find(inputs, Kind::kCoupled, &Flow::kind); mixed != inputs.end())
      return for_all(*mixed);
    try {
      if (draws_random_numbers(node)) throw Coupling{"draws random numbers"};
      if (std::ranges::count(inputs, Kind::kShared, &Flow::kind) == std::ssize(inputs))
        return for_all({.bound = bound_of(node, inputs)});
      std::vector<Flow> flows = follow_rows(node, inputs);
      for (size_t i = 0; i < flows.size(); ++i) {
        if (node.output(i) != nullptr) check_other_axes(node.output(i)->fact, flows[i]);
      }
      return flows;
    } catch (const Coupling& coupling) {
      return for_all(coupled(fmt::format("{} {}", describe(node), coupling.how)));
    } catch (const Unknown&) {
      return for_all(coupled(fmt::format("the shapes at {} are not known before the run", describe(node))));
    }
  }

  static void check_other_axes(const Fact& fact, const Flow& flow) {
    for (size_t axis = 0; axis < fact.rank(); ++axis) {
      if (depends_on_row_count(fact.dims()[axis]) != (axis == flow.axis && flow.kind != Kind::kShared))
        throw Coupling{"does not keep the rows on one axis"};
    }
  }

  void visit(Node& node) {
    infer(node);  // Again, with the names that its operands' sizes have by now.
    const std::vector<Flow> flows = flows_from(node);
    for (size_t i = 0; i < flows.size(); ++i) {
      Value* output = node.output(i);
      if (output == nullptr) continue;
      Flow& flow = flows_[output] = flows[i];
      Fact& fact = output->fact;
      if (flow.kind != Kind::kShared && fact.has_elements()) {
        // Inference knows every element, so it does not matter where they came from.
        const Dims elements = fact.elements();
        if (std::ranges::all_of(elements, is_explicit))
          flow = {.kind = std::ranges::any_of(elements, depends_on_row_count) ? Kind::kSizes : Kind::kShared};
      }
      if (flow.kind == Kind::kCoupled || !fact.shape) continue;
      // These sizes are the same for any rows. With names, they stay known to be so in the arithmetic of shapes.
      for (size_t axis = 0; axis < fact.rank(); ++axis) {
        Dim& dim = (*fact.shape)[axis];
        if (!is_explicit(dim) && !depends_on_row_count(dim)) dim = new_symbol();
      }
    }
  }

  std::unordered_map<const Value*, Flow> flows_;
  int symbols_ = 0;
};

}  // namespace

const Dim& row_count() {
  static const Dim symbol = Dim::symbol(std::string(kRowCount));
  return symbol;
}

bool depends_on_row_count(const Dim& dim) {
  bool found = false;
  dim.substitute([&](std::string_view name) {
    found |= name == kRowCount;
    return std::optional<Dim>();
  });
  return found;
}

bool is_explicit(const Dim& dim) { return dim.is_constant() || to_string(dim).find('?') == std::string::npos; }

std::string find_row_coupling(const Model& model) {
  try {
    Analysis().run(expanded(model));
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

bool shapes_settle_work(const Model& source) {
  Model model = source.clone();
  prepare_for_engine(model, false);
  std::unordered_set<const Value*> from_data(model.graph->inputs().begin(), model.graph->inputs().end());
  for (const Node& node : model.graph->nodes()) {
    if (node.op->data_dependent || !node.subgraphs().empty()) return false;
    for (size_t i = 0; i < node.inputs().size() && !node.op->reads_only_shapes; ++i) {
      if (node.input(i) == nullptr || !from_data.contains(node.input(i))) continue;
      if (i < 32 && (node.op->sizing_inputs >> i & 1) != 0) return false;
      from_data.insert(node.outputs().begin(), node.outputs().end());
    }
  }
  return true;
}

}  // namespace strop::serve
