#include "declarations.h"

#include <algorithm>
#include <set>

#include "base/limits.h"
#include "base/text.h"
#include "binding.h"
#include "io/metadata.h"
#include "io/onnx.h"
#include "io/onnx_fields.h"
#include "io/wire.h"
#include "ops/infer.h"
#include "optimize/optimize.h"
#include "quantize/layers.h"
#include "rewrite/functions.h"

namespace strop::python {
namespace {

using fields::tensor_type::kElementType;

constexpr uint32_t kDenotation = 3;

int64_t find_integer(std::string_view message, uint32_t number) {
  int64_t found = 0;
  for (FieldReader field(message); field.next();) {
    if (field.number() == number) found = field.integer();
  }
  return found;
}

/// A size, a name or `None`, and the denotation.
nb::tuple declared_axis(std::string_view dim) {
  nb::object size = nb::none();
  for (FieldReader field(dim); field.next();) {
    if (field.number() == fields::dim::kValue && field.integer() >= 0) size = nb::int_(field.integer());
    if (field.number() == fields::dim::kParam && !field.bytes().empty()) size = to_str(field.bytes());
  }
  return nb::make_tuple(size, to_str(find_bytes(dim, kDenotation)));
}

nb::object declared_axes(std::string_view tensor_type) {
  for (FieldReader field(tensor_type); field.next();) {
    if (field.number() != fields::tensor_type::kShape) continue;
    nb::list axes;
    for (FieldReader dim(field.bytes()); dim.next();) {
      if (dim.number() == fields::shape::kDim) axes.append(declared_axis(dim.bytes()));
    }
    return axes;
  }
  return nb::none();
}

/// A `TypeProto` as its kind, an element or key type, and the axes or the inner type. The reader has limited its depth.
nb::object declared_type(std::string_view type) {
  nb::object found = nb::none();
  for (FieldReader field(type); field.next();) {
    const auto inner = [&](uint32_t number) { return declared_type(find_bytes(field.bytes(), number)); };
    switch (field.number()) {
      case fields::type::kTensor:
      case fields::type::kSparseTensor:
        found = nb::make_tuple("tensor", find_integer(field.bytes(), kElementType), declared_axes(field.bytes()));
        break;
      case fields::type::kSequence:
        found = nb::make_tuple("seq", 0, inner(kElementType));
        break;
      case fields::type::kOptional:
        found = nb::make_tuple("optional", 0, inner(kElementType));
        break;
      case fields::type::kMap:
        found = nb::make_tuple("map", find_integer(field.bytes(), fields::map_type::kKeyType),
                               inner(fields::map_type::kValueType));
        break;
    }
  }
  return found;
}

nb::list declared_ports(const std::vector<Port>& ports) {
  nb::list list;
  for (const Port& port : ports) {
    list.append(nb::make_tuple(to_str(port.name), declared_type(find_bytes(port.encoded, fields::value_info::kType)),
                               static_cast<bool>(port.default_value)));
  }
  return list;
}

nb::tuple declarations(nb::handle source) {
  const auto read = model_reader(source);
  Model model;
  run_interruptibly([&] { model = read(); });
  const Metadata metadata = metadata_of(model);
  nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[to_str(key)] = to_str(value);
  nb::dict about;
  about["producer_name"] = to_str(metadata.producer_name);
  about["graph_name"] = to_str(model.graph->name);
  about["domain"] = to_str(metadata.domain);
  about["description"] = to_str(metadata.description);
  about["graph_description"] = to_str(metadata.graph_description);
  about["version"] = metadata.model_version;
  about["custom_metadata_map"] = properties;
  return nb::make_tuple(about, declared_ports(model.graph->input_ports), declared_ports(model.graph->output_ports));
}

/// The element type, the sizes and whether it is a constant, for each value that is there.
nb::list operands(std::span<Value* const> values) {
  nb::list list;
  for (const Value* value : values) {
    if (value == nullptr) continue;
    const Fact& fact = value->fact;
    nb::list sizes;
    for (const Dim& dim : fact.shape.value_or(Dims())) {
      if (dim.is_constant()) {
        sizes.append(dim.value());
      } else {
        sizes.append(dim.name().empty() ? nb::none() : nb::object(to_str(dim.name())));
      }
    }
    list.append(nb::make_tuple(is_container(fact.dtype) ? 0 : static_cast<int>(fact.dtype),
                               fact.shape ? nb::object(sizes) : nb::none(), value->is_constant()));
  }
  return list;
}

void add_operands(const Graph& graph, nb::dict& by_origin) {
  for (const Node& node : graph.nodes()) {
    for (const uint32_t origin : node.origins)
      by_origin[nb::int_(origin)] = nb::make_tuple(operands(node.inputs()), operands(node.outputs()));
    for (const Graph* subgraph : node.subgraphs()) add_operands(*subgraph, by_origin);
  }
}

nb::tuple to_tuple(const SourceNode& node) { return nb::make_tuple(to_str(node.name), to_str(node.op_type)); }

Model inferred(nb::handle source, const nb::dict& shapes) {
  const auto read = model_reader(source);
  const FixedAxes fixed = to_fixed_axes(shapes);
  Model model;
  run_interruptibly([&] {
    model = read();
    fix_axes(*model.graph, fixed);
    inline_functions(model, Consumer::kEngine);
    infer(*model.graph);
  });
  return model;
}

/// Writes the model as the quantiser simplifies it. Returns each node's name, its type, and the same of its origins.
nb::list write_simplified(nb::handle source, nb::handle output, bool external_data) {
  const auto read = model_reader(source);
  const std::string path = to_path(output);
  Model model;
  run_interruptibly([&] {
    model = read();
    optimize(model, {.freeze_defaults = quant::has_weights_as_inputs(model), .verify = false});
    std::set<std::string> taken;
    for (Node& node : model.graph->nodes()) {
      const std::string wanted = printable(node.name.empty() ? node.op_type : node.name);
      node.name = wanted == node.name ? wanted : "";
      for (size_t i = taken.size(); node.name.empty() || !taken.insert(node.name).second; ++i)
        node.name = fmt::format("{}_{}", wanted, i);
    }
    write_model(model, path, {.external_data = external_data});
  });
  nb::list nodes;
  for (const Node& node : model.graph->nodes()) {
    nb::list origins;
    for (const uint32_t origin : node.origins) origins.append(to_tuple(model.source_nodes[origin]));
    nodes.append(nb::make_tuple(to_str(node.name), to_str(node.op_type), origins));
  }
  return nodes;
}

}  // namespace

FixedAxes to_fixed_axes(const nb::dict& shapes) {
  FixedAxes fixed;
  for (const auto [name, shape] : shapes) {
    auto& sizes = fixed[from_str(name)];
    for (const nb::handle size : shape) {
      int64_t value = 0;
      if (!size.is_none() && (!nb::try_cast(size, value) || value < 0))
        fail("{} is not a size, for '{}'", from_str(nb::repr(size)), from_str(name));
      sizes.push_back(size.is_none() ? std::nullopt : std::optional(value));
    }
  }
  return fixed;
}

void fix_axes(Graph& graph, const FixedAxes& fixed) {
  for (const auto& [name, sizes] : fixed) {
    const auto port = std::ranges::find(graph.input_ports, name, &Port::name);
    if (port == graph.input_ports.end()) fail("a shape is given for '{}', but the model has no such input", name);
    Dims dims = port->declared.shape.value_or(Dims());
    while (!port->declared.shape && dims.size() < std::min<size_t>(sizes.size(), kMaxRank))
      dims.push_back(Dim::unknown());
    bool fits = dims.size() == sizes.size() && !is_container(port->declared.dtype);
    Shape known;
    for (size_t axis = 0; fits && axis < dims.size(); ++axis) {
      if (const std::optional<int64_t> size = sizes[axis]) {
        fits = !dims[axis].is_constant() || dims[axis].value() == *size;
        dims[axis] = *size;
      }
      if (dims[axis].is_constant()) known.push_back(dims[axis].value());
    }
    if (!fits) fail("the shape that is given for '{}' does not fit {}", name, describe(port->declared));
    element_count(known);  // Fails on overflow.
    port->declared.shape = graph.inputs()[port - graph.input_ports.begin()]->fact.shape = dims;
  }
}

void bind_declarations(nb::module_& module) {
  module.def("declarations", declarations);
  module.def("infer_outputs", [](nb::handle source, const nb::dict& shapes) {
    return operands(inferred(source, shapes).graph->outputs());
  });
  module.def("infer_nodes", [](nb::handle source, const nb::dict& shapes) {
    nb::dict by_origin;
    add_operands(*inferred(source, shapes).graph, by_origin);
    return by_origin;
  });
  module.def("write_simplified", write_simplified);
  module.def("source_nodes", [](nb::handle source) {
    nb::list nodes;
    const Model model = model_reader(source)();
    for (const SourceNode& node : model.source_nodes) nodes.append(to_tuple(node));
    return nodes;
  });
}

}  // namespace strop::python
