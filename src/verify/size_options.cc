#include <algorithm>
#include <charconv>

#include "base/limits.h"
#include "verify/inputs.h"
#include "verify/sizes.h"

namespace strop {
namespace {

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) return std::nullopt;
  return size;
}

void declare(Port& port, Dims dims) {
  if (port.declared.shape == dims) return;
  port.declared.shape = std::move(dims);
  port.encoded.clear();
}

void bind(Port& port, const DimValues& values) {
  if (!port.declared.shape) return;
  Dims dims = *port.declared.shape;
  for (Dim& dim : dims) {
    if (const auto found = values.find(std::string(dim.name())); found != values.end()) dim = found->second;
  }
  declare(port, std::move(dims));
}

}  // namespace

void SizeOptions::add_shape(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string name(colon == std::string_view::npos ? "" : text.substr(0, colon));
  const std::string_view sizes = colon == std::string_view::npos ? text : text.substr(colon + 1);
  Shape shape;
  for (size_t start = 0; !sizes.empty() && start <= sizes.size();) {
    const size_t end = std::min(sizes.find_first_of("x,", start), sizes.size());
    const std::optional<int64_t> size = parse_size(sizes.substr(start, end - start));
    if (!size) fail("'{}' is not a shape: write it as in input:1x3x224x224", text);
    shape.push_back(*size);
    start = end + 1;
  }
  if (!shapes.emplace(name, shape).second) fail("'{}' gives an input its second shape", text);
}

void SizeOptions::add_dim(std::string_view text) {
  const size_t equals = text.rfind('=');
  const std::optional<int64_t> size = parse_size(text.substr(equals + 1));
  if (equals == std::string_view::npos || equals == 0 || !size) {
    fail("'{}' is not the size of a dimension: write it as in batch=8", text);
  }
  if (!dims.emplace(text.substr(0, equals), *size).second) fail("'{}' gives a dimension its second size", text);
}

size_t find_input(const Graph& graph, std::string_view name) {
  std::vector<size_t> required;
  std::string names;
  for (size_t i = 0; i < graph.input_ports.size(); ++i) {
    const Port& port = graph.input_ports[i];
    if (port.name == name) return i;
    if (port.default_value) continue;
    required.push_back(i);
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", port.name);
  }
  if (required.empty()) fail("the model has no input '{}', and needs none", name);
  if (!name.empty()) fail("the model has no input '{}'; it has {}", name, names);
  if (required.size() > 1) fail("name the input that you mean; the model has {}", names);
  return required.front();
}

bool has_input_dim(const Graph& graph, std::string_view name) {
  return !name.empty() && std::ranges::any_of(graph.input_ports, [&](const Port& port) {
    return port.declared.shape && std::ranges::count(*port.declared.shape, name, &Dim::name) > 0;
  });
}

FixedSizes resolve_sizes(const Graph& graph, const SizeOptions& options, std::span<const NamedTensor> given,
                         bool overwrite) {
  FixedSizes fixed{.shapes = std::vector<std::optional<Shape>>(graph.input_ports.size()), .dims = options.dims};
  for (const auto& [name, size] : options.dims) {
    if (!has_input_dim(graph, name)) fail("no input has a dimension '{}'", name);
    if (size < 0) fail("dimension '{}' cannot have the size {}", name, size);
  }
  const auto add = [&](const std::string& name, const Shape& shape) {
    const size_t index = find_input(graph, name);
    const Port& port = graph.input_ports[index];
    if (shape.size() > kMaxRank) fail("input '{}' cannot have rank {}", port.name, shape.size());
    element_count(shape);
    if (fixed.shapes[index] && fixed.shapes[index] != shape) {
      fail("input '{}' is given as both {} and {}", port.name, to_string(*fixed.shapes[index]), to_string(shape));
    }
    fixed.shapes[index] = shape;
    if (!port.declared.shape) return;
    if (!overwrite && !may_equal(*port.declared.shape, to_dims(shape))) {
      fail("input '{}' is {}, so it cannot have the shape {}", port.name, describe(port.declared), to_string(shape));
    }
    // Exporters reuse a name for sizes that differ, so the first size stands and a second is no error.
    for (size_t axis = 0; shape.size() == port.declared.rank() && axis < shape.size(); ++axis) {
      const std::string dim((*port.declared.shape)[axis].name());
      if (dim.empty()) continue;
      if (options.dims.contains(dim) && options.dims.at(dim) != shape[axis]) {
        fail("'{}' is given as {}, but is {} in input '{}'", dim, options.dims.at(dim), shape[axis], port.name);
      }
      fixed.dims.emplace(dim, shape[axis]);
    }
  };
  for (const auto& [name, shape] : options.shapes) add(name, shape);
  for (const auto& [name, tensor] : given) {
    if (tensor && !is_container(tensor.dtype())) add(name, tensor.shape());
  }
  return fixed;
}

void fix_input_shapes(Model& model, const SizeOptions& sizes, bool overwrite) {
  if (sizes.empty()) return;
  Graph& graph = *model.graph;
  const FixedSizes fixed = resolve_sizes(graph, sizes, {}, overwrite);
  bool contradicts = false;
  for (size_t i = 0; i < graph.input_ports.size(); ++i) {
    Port& port = graph.input_ports[i];
    if (fixed.shapes[i]) {
      contradicts |= port.declared.shape && !may_equal(*port.declared.shape, to_dims(*fixed.shapes[i]));
      declare(port, to_dims(*fixed.shapes[i]));
    }
    bind(port, fixed.dims);
    graph.inputs()[i]->fact = port.declared;
  }
  for (Port& port : graph.output_ports) {
    if (contradicts && port.declared.shape) declare(port, unknown_dims(port.declared.rank()));
    bind(port, fixed.dims);
  }
}

std::string describe(const std::vector<AssumedSize>& assumed) {
  std::string text;
  for (const auto& [name, size] : assumed) text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, size);
  return text;
}

}  // namespace strop
