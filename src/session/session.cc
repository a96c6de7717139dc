#include "session/session.h"

#include "base/limits.h"
#include "io/onnx.h"
#include "ops/evaluate.h"
#include "rewrite/prepare.h"

namespace strop {
namespace {

void check_input(const Port& port, const Tensor& tensor) {
  const Fact& declared = port.declared;
  if (!tensor) {
    if (!port.is_optional) fail("input '{}' is missing: the model takes {}", port.name, describe(declared));
    return;
  }
  bool fits = declared.dtype == DType::kUndefined || declared.dtype == tensor.dtype();
  if (fits && declared.shape) {
    fits = declared.rank() == tensor.rank();
    for (size_t i = 0; fits && i < tensor.rank(); ++i) {
      const Dim& dim = (*declared.shape)[i];
      fits = !dim.is_constant() || dim.value() == tensor.shape()[i];
    }
  }
  if (!fits) fail("input '{}' is {}, but the model takes {}", port.name, describe(tensor), describe(declared));
}

}  // namespace

struct Session::State {
  Model model;
  int threads;
};

Session::Session(const std::string& path, const SessionOptions& options) : Session(read_model(path), options) {}

Session::Session(Model model, const SessionOptions& options) {
  prepare_for_engine(model, options.simplify);
  state_ = std::make_unique<State>(State{std::move(model), options.threads > 0 ? options.threads : available_cores()});
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<Port>& Session::inputs() const { return state_->model.graph->input_ports; }
const std::vector<Port>& Session::outputs() const { return state_->model.graph->output_ports; }
const std::vector<SourceNode>& Session::source_nodes() const { return state_->model.source_nodes; }
int Session::threads() const { return state_->threads; }

std::vector<Tensor> Session::run(std::span<const Tensor> given, Trace* /*trace*/) const {
  const std::vector<Port>& ports = inputs();
  if (given.size() != ports.size()) fail("the model takes {} inputs, but got {}", ports.size(), given.size());
  std::vector<Tensor> arguments(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    arguments[i] = given[i] ? given[i].aligned() : ports[i].default_value;
    check_input(ports[i], arguments[i]);
  }
  std::vector<Tensor> results = interpret(*state_->model.graph, std::move(arguments));
  for (Tensor& result : results) {
    if (result.is_shared() || is_container(result.dtype())) result = result.clone();
  }
  return results;
}

std::vector<Tensor> Session::run(std::span<const NamedTensor> named, Trace* trace) const {
  std::vector<Tensor> given(inputs().size());
  for (const NamedTensor& input : named) given[input_index(input.name)] = input.tensor;
  return run(given, trace);
}

size_t Session::input_index(std::string_view name) const {
  for (size_t i = 0; i < inputs().size(); ++i) {
    if (inputs()[i].name == name) return i;
  }
  std::string known;
  for (const Port& port : inputs()) known += fmt::format("{}'{}'", known.empty() ? "" : ", ", port.name);
  fail("the model has no input '{}': its inputs are {}", name, known.empty() ? "none" : known);
}

std::string cpu_instruction_set() { return "none"; }
double measure_peak_flops() { fail("the CPU back end is not built yet"); }

}  // namespace strop
