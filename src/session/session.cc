#include "session/session.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/run/device.h"
#include "backends/cuda/run/tensors.h"
#include "base/device.h"
#include "base/fork.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "io/files.h"
#include "io/onnx.h"
#include "plugins/plugins.h"
#include "rewrite/prepare.h"
#include "runtime/executor.h"
#include "runtime/fallback.h"
#include "session/defaults.h"
#include "session/ranges.h"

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

void check_place(const Port& port, const Tensor& tensor, std::optional<int> gpu) {
  try {
    cuda::check_reachable(tensor.device()->ordinal(), gpu);
  } catch (const Error& error) {
    fail("input '{}': {}", port.name, error.what());
  }
}

bool fits_device(const Tensor& tensor) {
  return tensor && tensor.dtype() != DType::kString && !is_container(tensor.dtype());
}

int checked_threads(const SessionOptions& options) {
  constexpr int kMaxThreads = 1024;
  if (options.device != "cpu" && !cuda::ordinal_of(options.device) && !is_plugin_device(options.device))
    fail("device '{}' is not available: there are cpu, cuda and the devices of loaded plug-ins", options.device);
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("threads must be from 1 to {}, not {}", kMaxThreads, options.threads);
  return options.threads > 0 ? options.threads : available_cores();
}

/// Part by part, so that a large table is never resident twice.
Tensor detached(const Tensor& tensor, int threads) {
  constexpr size_t kPart = 4 << 20;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()),
                               is_numeric(tensor.dtype()) ? tensor.byte_size() : 0);
  if (bytes.size() <= kPart || !is_mapped(bytes)) return tensor.owned();
  Tensor copy(tensor.dtype(), tensor.shape());
  ThreadPool(threads).run(ceil_div(std::ssize(bytes), kPart), [&](int64_t i, int) {
    const std::string_view part = bytes.substr(i * kPart, kPart);
    std::memcpy(copy.mutable_bytes() + i * kPart, part.data(), part.size());
    release_pages(part);
  });
  return copy;
}

/// Copies what still points into the model's file, so that nothing that happens to the file can reach a run.
void detach_from_file(Graph& graph, int threads) {
  for (Port& port : graph.input_ports) port.default_value = detached(port.default_value, threads);
  for (Value* constant : graph.constants()) constant->fact.value = detached(constant->fact.value, threads);
  for (Node& node : graph.nodes()) {
    for (const Attribute& attribute : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.value))
        node.attributes.set(attribute.name, tensor->owned());
    }
    for (Value* output : node.outputs()) {
      if (output != nullptr) output->fact.value = output->fact.value.owned();
    }
    for (Graph* subgraph : node.subgraphs()) detach_from_file(*subgraph, threads);
  }
}

std::function<std::string_view(const Node&)> precisions_by_origin(const Model& model, const SessionOptions& options) {
  if (options.node_precisions.empty()) return {};
  std::unordered_map<std::string_view, std::string_view> by_name(options.node_precisions.begin(),
                                                                 options.node_precisions.end());
  std::vector<std::string> precisions;
  for (const SourceNode& node : model.source_nodes) {
    const auto found = by_name.find(node.name);
    precisions.emplace_back(found != by_name.end() ? found->second : "");
  }
  for (const SourceNode& node : model.source_nodes) by_name.erase(node.name);
  if (!by_name.empty()) fail("a precision is given for '{}', but the model has no such node", by_name.begin()->first);
  return [precisions = std::move(precisions)](const Node& node) -> std::string_view {
    const auto named = std::ranges::find_if(node.origins, [&](uint32_t origin) { return !precisions[origin].empty(); });
    return named != node.origins.end() ? std::string_view(precisions[*named]) : "";
  };
}

/// Models that share it take each other's place in a cache. That costs time, but never gives a wrong result.
std::string identity_of(const Model& model, const SessionOptions& options) {
  std::string identity = fmt::format("{} {}", options.simplify, model.path);
  for (const auto& [node, precision] : options.node_precisions) identity += node + precision;
  if (!model.path.empty()) return identity;
  for (const SourceNode& node : model.source_nodes) identity += node.name;
  return identity;
}

struct Compiled {
  /// `sibling` is another form of the same model.
  Compiled(Model source, const SessionOptions& options, const Compiled* sibling = nullptr) : model(std::move(source)) {
    const auto precision_of = precisions_by_origin(model, options);
    if (const std::optional<int> ordinal = cuda::ordinal_of(options.device)) {
      // What falls back runs in f32.
      cpu = cpu::make_backend({.threads = options.threads});
      if (!options.reference_only) {
        device =
            std::make_unique<cuda::CudaBackend>(cuda::BackendOptions{*ordinal,
                                                                     options.threads,
                                                                     options.precision,
                                                                     precision_of,
                                                                     options.cache,
                                                                     options.max_device_memory,
                                                                     {},
                                                                     sibling != nullptr ? sibling->gpu() : nullptr});
        if (sibling == nullptr)
          gpu()->name_of_origin = [this](uint32_t origin) { return model.source_nodes.at(origin).name; };
      }
    } else {
      cpu = cpu::make_backend({.threads = options.threads,
                               .precision = options.precision,
                               .precision_of = precision_of,
                               .cache = options.cache,
                               .identity = options.cache.empty() ? "" : identity_of(model, options)});
      if (!options.reference_only) device = open_plugin_backend(options.device, options.threads, options.precision);
    }
    prepare_for_engine(model, options.simplify, cuda::rules_to_skip(options.device));
    if (device && options.simplify) device->prepare(*model.graph);
    model.functions.clear();
    model.graph->collect();
    std::vector<Backend*> backends;
    if (device) backends.push_back(device.get());
    if (!options.reference_only) backends.push_back(cpu.get());
    std::vector<Placement> placements = partition(*model.graph, backends, options.fallback);
    if (device) announce_fallback(placements, *device, options.fallback);
    ExecutorOptions running{.fallback = options.fallback};
    if (pool()) running.upload = [own = pool()](const Tensor& tensor) { return cuda::copy_to_device(own, tensor); };
    executor.emplace(*model.graph, std::move(placements), backends, running);
    detach_from_file(*model.graph, options.threads);
    if (options.shape_ranges.empty()) return;
    const std::vector<std::vector<Fact>> samples = sample_ranges(model.graph->input_ports, options.shape_ranges);
    if (device && device->rates() && !executor->rehearse(samples))
      log(LogLevel::kWarning,
          "part of the model is not prepared ahead: its shapes depend on data, or the optimal ones do not fit it");
  }

  /// Both are null where it has nothing on a GPU.
  std::shared_ptr<cuda::Device> gpu() const {
    const auto* backend = dynamic_cast<const cuda::CudaBackend*>(device.get());
    return backend != nullptr ? backend->device() : nullptr;
  }
  std::shared_ptr<cuda::Pool> pool() const { return device && gpu() ? gpu()->pool : nullptr; }

  Model model;
  std::unique_ptr<Backend> cpu;
  /// Null where the session runs on the CPU alone.
  std::unique_ptr<Backend> device;
  std::optional<Executor> executor;
};

}  // namespace

struct Session::State {
  /// The form that takes any input. Where defaults were frozen, it is compiled when a caller first overrides one.
  const Compiled& general() {
    if (!unfrozen) return *usual;
    const std::lock_guard lock(mutex.get());
    if (!overridable) overridable = std::make_unique<Compiled>(unfrozen->clone(), options, &*usual);
    return *overridable;
  }

  SessionOptions options;
  std::optional<int> gpu;
  std::optional<Compiled> usual;
  std::optional<Model> unfrozen;
  PerProcess<std::mutex> mutex;
  std::unique_ptr<Compiled> overridable;
};

Session::Session(const std::string& path, const SessionOptions& options) : Session(read_model(path), options) {}

Session::Session(Model model, const SessionOptions& options) : state_(std::make_unique<State>()) {
  state_->options = options;
  state_->options.threads = checked_threads(options);
  state_->gpu = cuda::ordinal_of(options.device);
  if (options.simplify && keeps_weights_as_inputs(*model.graph)) {
    detach_from_file(*model.graph, state_->options.threads);
    for (const Function& function : model.functions) detach_from_file(*function.body, state_->options.threads);
    state_->unfrozen = model.clone();
    make_defaults_constant(*model.graph);
  }
  state_->usual.emplace(std::move(model), state_->options);
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

const std::vector<Port>& Session::inputs() const { return state_->usual->model.graph->input_ports; }
const std::vector<Port>& Session::outputs() const { return state_->usual->model.graph->output_ports; }
const std::vector<SourceNode>& Session::source_nodes() const { return state_->usual->model.source_nodes; }
int Session::threads() const { return state_->options.threads; }

DeviceMemoryUse Session::device_memory() const {
  const std::shared_ptr<cuda::Pool> pool = state_->usual->pool();
  if (!pool) return {};
  return {pool->held(cuda::Pool::Use::kWeights), pool->held(cuda::Pool::Use::kArena), pool->held(), pool->peak()};
}

std::vector<Tensor> Session::run(std::span<const Tensor> given, Trace* trace) const { return run(given, {}, trace); }

std::vector<Tensor> Session::run(std::span<const Tensor> given, const DeviceRun& how, Trace* trace) const {
  if ((how.stream || how.outputs_on_device) && !state_->gpu) {
    fail("{} needs a session on a GPU, but this one runs on '{}'", how.stream ? "a stream" : "outputs_on_device",
         state_->options.device);
  }
  const StreamScope stream(how.stream);
  const std::vector<Port>& ports = inputs();
  if (given.size() != ports.size()) fail("the model takes {} inputs, but got {}", ports.size(), given.size());
  std::vector<Tensor> arguments(ports.size());
  bool overrides = false;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!given[i] && ports[i].default_value && state_->unfrozen) continue;
    if (given[i].device() != nullptr) check_place(ports[i], given[i], state_->gpu);
    arguments[i] = given[i] ? given[i].aligned() : ports[i].default_value;
    check_input(ports[i], arguments[i]);
    overrides |= given[i] && ports[i].default_value;
  }
  for (size_t i = 0; overrides && i < ports.size(); ++i) {
    if (!given[i]) arguments[i] = ports[i].default_value;
  }
  std::vector<Tensor> results = (overrides ? state_->general() : *state_->usual)
                                    .executor->run(std::move(arguments), trace, how.outputs_on_device);
  for (Tensor& result : results) {
    if (how.outputs_on_device && fits_device(result) && (result.is_shared() || result.device() == nullptr)) {
      const std::shared_ptr<cuda::Pool> pool = state_->usual->pool();
      result = cuda::copy_to_device(pool ? pool : cuda::common_pool(*state_->gpu), result);
    } else if (result.is_shared() || is_container(result.dtype())) {
      result = result.clone();
    }
  }
  for (size_t i = 0; how.outputs_on_device && !how.stream && i < results.size(); ++i) {
    if (results[i].device() != nullptr) results[i].device()->wait();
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

std::string cpu_instruction_set() { return cpu::default_kernels().name; }

double measure_peak_flops() {
  double best = 0;
  for (int round = 0; round < 20; ++round) {
    const int64_t start = now_ns();
    const double flops = cpu::default_kernels().multiply_add_loop(1'000'000);
    best = std::max(best, flops / static_cast<double>(now_ns() - start) * 1e9);
  }
  return best;
}

}  // namespace strop
