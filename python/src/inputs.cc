#include "inputs.h"

#include <algorithm>

namespace strop::python {
namespace {

bool is_path_object(nb::handle value) { return nb::hasattr(value, "__fspath__"); }

}  // namespace

void add_inputs(nb::handle inputs, const std::function<Model()>& read_model, std::vector<NamedTensor>& given,
                InputFiles& files, Lenders& lenders) {
  if (inputs.is_none()) return;
  if (PyUnicode_Check(inputs.ptr()) || is_path_object(inputs)) return files.sources.push_back(to_path(inputs));
  const Model model = read_model();
  const std::vector<Port>& ports = model.graph->input_ports;
  for (const nb::handle key : inputs) {
    const std::string name = from_str(key);
    const nb::object value = inputs[key];
    if (is_path_object(value)) {
      files.sources.push_back(name.empty() ? to_path(value) : name + "=" + to_path(value));
      continue;
    }
    const auto port = std::ranges::find(ports, name, &Port::name);
    given.push_back({name, from_python(value, port != ports.end() ? *port : Port{name}, lenders)});
  }
}

}  // namespace strop::python
