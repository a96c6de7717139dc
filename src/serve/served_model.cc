#include "serve/served_model.h"

#include <algorithm>
#include <numeric>

#include "base/limits.h"
#include "io/onnx.h"
#include "rewrite/prepare.h"
#include "serve/rows/rows.h"
#include "session/recipe.h"

namespace strop::serve {
namespace {

constexpr int kDefaultMaxBatch = 16;
// The bytes that an empty input would have if each of its zeros were a one.
constexpr size_t kMostForEmpty = 1 << 20;

SessionOptions engine_options(const ModelFile& file, const SessionOptions& chosen, const Model& model) {
  SessionOptions options = {.threads = chosen.threads > 0 ? chosen.threads : available_cores(),
                            .fallback = chosen.fallback,
                            .max_device_memory = chosen.max_device_memory,
                            .shape_ranges = chosen.shape_ranges};
  if (!file.recipe.empty()) options = with_recipe(file.recipe, model, options);
  if (!chosen.device.empty()) options.device = chosen.device;
  if (!chosen.precision.empty()) options.precision = chosen.precision;
  return options;
}

size_t position_of(const std::vector<TensorMetadata>& tensors, std::string_view name, std::string_view kind) {
  constexpr size_t kMostNamed = 20;
  const auto found = std::ranges::find(tensors, name, &TensorMetadata::name);
  if (found != tensors.end()) return found - tensors.begin();
  std::string known;
  for (size_t i = 0; i < std::min(tensors.size(), kMostNamed); ++i)
    known += fmt::format("{}'{}'", i > 0 ? ", " : "", tensors[i].name);
  fail("the model has no {0} '{1:.200}': its {0}s are {2}{3}", kind, name, known.empty() ? "none" : known,
       tensors.size() > kMostNamed ? " and more" : "");
}

/// Whether the two agree wherever both have a size.
bool fits(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return x < 0 || y < 0 || x == y; });
}

/// The ports as the model declares them, with the sizes that the configuration fixes.
std::vector<TensorMetadata> describe_ports(const std::vector<Port>& ports,
                                           const std::vector<ConfiguredTensor>& configured, std::string_view kind) {
  std::vector<TensorMetadata> tensors;
  for (const Port& port : ports) {
    const Fact& fact = port.declared;
    if (datatype_name(fact.dtype).empty())
      fail("{} '{}' is {}, which the protocol cannot carry", kind, port.name, describe(fact));
    Shape shape;
    for (const Dim& dim : fact.shape.value_or(unknown_dims(1))) shape.push_back(dim.is_constant() ? dim.value() : -1);
    tensors.push_back({port.name, fact.dtype, std::move(shape), port.is_optional || port.default_value});
  }
  for (const ConfiguredTensor& given : configured) {
    const size_t i = position_of(tensors, given.name, kind);
    TensorMetadata& tensor = tensors[i];
    if (given.dtype != DType::kUndefined && given.dtype != tensor.dtype) {
      fail("{} '{}' is {} in config.pbtxt, but {} in the model", kind, given.name, datatype_name(given.dtype),
           datatype_name(tensor.dtype));
    }
    if (given.shape.empty()) continue;
    const Shape& seen = given.model_shape ? *given.model_shape : given.shape;
    if (ports[i].declared.shape && !fits(seen, tensor.shape)) {
      fail("{} '{}' is {} by the dims and max_batch_size of config.pbtxt, but {} in the model", kind, given.name,
           to_string(seen), to_string(tensor.shape));
    }
    if (given.model_shape || !ports[i].declared.shape) tensor.shape = given.shape;
    std::ranges::transform(tensor.shape, given.shape, tensor.shape.begin(), std::ranges::max);
  }
  return tensors;
}

/// Gives `tensor`, whose shape fits `from`, the shape `to`. Free sizes carry over in order.
Tensor reshape(const Tensor& tensor, const Shape& from, Shape to) {
  if (!fits(tensor.shape(), from)) fail("{} does not fit the reshape of config.pbtxt", describe(tensor));
  auto free = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == -1) *(free = std::find(free, to.end(), -1)) = tensor.shape()[axis];
  }
  return tensor.reshaped(std::move(to));
}

const ConfiguredTensor* find_reshape(const std::vector<ConfiguredTensor>& configured, const std::string& name) {
  const auto found =
      std::ranges::find_if(configured, [&](const auto& each) { return each.model_shape && each.name == name; });
  return found != configured.end() ? &*found : nullptr;
}

/// Files may leave out what an output is, and inference can tell.
std::vector<Port> output_ports(const Model& source) {
  Model model = source.clone();
  prepare_for_engine(model, false);
  std::vector<Port> ports = model.graph->output_ports;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Fact& inferred = model.graph->outputs()[i]->fact;
    if (inferred.dtype != DType::kUndefined) ports[i].declared.dtype = inferred.dtype;
    if (inferred.shape) ports[i].declared.shape = inferred.shape;
  }
  return ports;
}

}  // namespace

bool can_merge(const Job& a, const Job& b) {
  return a.mergeable && b.mergeable && std::ranges::equal(a.inputs, b.inputs, [](const Tensor& x, const Tensor& y) {
           return !x || std::ranges::equal(std::span(x.shape()).subspan(1), std::span(y.shape()).subspan(1));
         });
}

ServedModel::ServedModel(const ModelFile& file, const ServerOptions& options, std::shared_ptr<Counters> counters)
    : ServedModel(file, options, std::move(counters), read_model(file.path)) {}

ServedModel::ServedModel(const ModelFile& file, const ServerOptions& options, std::shared_ptr<Counters> counters,
                         const Model& model)
    : config_(file.config),
      engine_(engine_options(file, options.engine, model)),
      session_(model.clone(), engine_),
      version_(std::to_string(file.version)),
      predictable_(shapes_settle_work(model)),
      counters_(std::move(counters)) {
  description_.name = file.name;
  description_.inputs = describe_ports(session_.inputs(), file.config.inputs, "input");
  description_.outputs = describe_ports(output_ports(model), file.config.outputs, "output");
  description_.parameters = {{"device", engine_.device}, {"precision", describe_precisions(engine_)}};
  choose_policy(options, model);
}

void ServedModel::choose_policy(const ServerOptions& options, const Model& model) {
  const Limits& limits = options.limits;
  policy_.length = config_.queue_length > 0 ? std::min(config_.queue_length, limits.queue_length) : limits.queue_length;
  policy_.timeout = duration_of(config_.queue_seconds > 0 ? std::min(config_.queue_seconds, limits.queue_seconds)
                                                          : limits.queue_seconds);

  const int max_batch = options.max_batch > 0 ? options.max_batch : config_.max_batch_size.value_or(kDefaultMaxBatch);
  std::string obstacle =
      max_batch <= 1 ? fmt::format("the largest batch is set to {}", max_batch) : find_row_coupling(model);
  // Narrow types round differently from one kernel to the next.
  if (obstacle.empty()) obstacle = probe_rows(model, session_, describe_precisions(engine_) == "f32" ? 1e-3 : 2e-2);
  if (!obstacle.empty()) {
    description_.parameters["batching"] = "off: " + obstacle;
    return;
  }
  const double max_wait = options.max_wait_seconds >= 0 ? options.max_wait_seconds : config_.max_wait_seconds;
  policy_.max_batch = description_.max_batch_size = max_batch;
  policy_.automatic = options.max_batch == 0 && !config_.max_batch_size && max_wait == 0;
  // A request that is held back must not time out for it.
  policy_.max_wait = std::min(duration_of(max_wait), policy_.timeout / 2);
  description_.max_queue_delay_microseconds = std::chrono::round<std::chrono::microseconds>(policy_.max_wait).count();
  description_.parameters["batching"] = fmt::format("on: up to {} rows", max_batch);
}

Job ServedModel::accept(InferRequest request, Clock::time_point arrival) const {
  Job job = {.inputs = std::vector<Tensor>(description_.inputs.size()),
             .arrival = arrival,
             .deadline = std::min(request.deadline, arrival + policy_.timeout),
             .abandoned = std::move(request.abandoned)};
  for (auto& [name, tensor] : request.inputs) {
    const size_t i = position_of(description_.inputs, name, "input");
    const TensorMetadata& expected = description_.inputs[i];
    if (job.inputs[i]) fail("input '{}' is given twice", name);
    if (tensor.dtype() != expected.dtype ||
        (session_.inputs()[i].declared.shape && !fits(tensor.shape(), expected.shape))) {
      fail("input '{}' is {} {}, but the model takes {} {}", name, datatype_name(tensor.dtype()),
           to_string(tensor.shape()), datatype_name(expected.dtype), to_string(expected.shape));
    }
    // An empty tensor may have any other sizes, and they can decide the outputs'.
    size_t bytes = size_of(tensor.dtype());
    for (const int64_t size : tensor.shape()) bytes *= std::max<int64_t>(size, 1);
    if (tensor.size() == 0 && bytes > kMostForEmpty)
      fail("input '{}' is empty, but its other sizes, {}, are too large", name, to_string(tensor.shape()));
    job.bytes += bytes;
    const ConfiguredTensor* change = find_reshape(config_.inputs, name);
    job.inputs[i] = change != nullptr ? reshape(tensor, change->shape, *change->model_shape) : std::move(tensor);
  }
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    if (!job.inputs[i] && !description_.inputs[i].optional) fail("input '{}' is missing", description_.inputs[i].name);
  }
  for (const std::string& name : request.outputs) {
    const size_t i = position_of(description_.outputs, name, "output");
    if (std::ranges::find(job.outputs, i) != job.outputs.end()) fail("output '{}' is asked for twice", name);
    job.outputs.push_back(i);
  }
  if (job.outputs.empty()) {
    job.outputs.resize(description_.outputs.size());
    std::iota(job.outputs.begin(), job.outputs.end(), 0);
  }
  job.mergeable = policy_.max_batch > 0 && is_mergeable(job);
  if (job.mergeable) job.rows = std::ranges::find_if(job.inputs, &Tensor::size)->dim(0);
  return job;
}

/// Whether the request is of the kind that `find_row_coupling` reasoned about.
bool ServedModel::is_mergeable(const Job& job) const {
  std::vector<std::pair<std::string_view, int64_t>> sizes;
  const auto agrees = [&](std::string_view name, int64_t size) {
    const auto known = std::ranges::find(sizes, name, &decltype(sizes)::value_type::first);
    if (known != sizes.end()) return known->second == size;
    sizes.emplace_back(name, size);
    return true;
  };
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const Tensor& input = job.inputs[i];
    if (!input) continue;
    if (description_.inputs[i].optional || input.size() == 0 || !agrees({}, input.dim(0))) return false;
    for (size_t axis = 1; axis < input.rank(); ++axis) {
      const std::string_view name = session_.inputs()[i].declared.dims()[axis].name();
      if (!name.empty() && !agrees(name, input.shape()[axis])) return false;
    }
  }
  return true;
}

std::vector<InferResponse> ServedModel::run_merged(std::span<const Job> jobs) const {
  const bool merged = jobs.size() > 1;
  RunTimes times = {.start = Clock::now()};
  std::vector<Tensor> inputs = jobs[0].inputs;
  for (size_t i = 0; merged && i < inputs.size(); ++i) {
    std::vector<Tensor> parts;
    for (const Job& job : jobs) parts.push_back(job.inputs[i]);
    if (inputs[i]) inputs[i] = stack_rows(parts);
  }
  times.inputs_ready = Clock::now();
  const std::vector<Tensor> outputs = session_.run(inputs);
  times.computed = Clock::now();

  std::vector<InferResponse> responses;
  std::vector<Clock::time_point> arrivals;
  int64_t rows = 0;
  for (const Job& job : jobs) {
    InferResponse& response = responses.emplace_back(InferResponse{.model = description_.name, .version = version_});
    for (const size_t i : job.outputs) {
      // A copy, so that one slow client does not hold the whole batch's memory.
      NamedTensor output = {description_.outputs[i].name,
                            merged ? slice_rows(outputs[i], rows, job.rows).clone() : outputs[i]};
      if (const ConfiguredTensor* change = find_reshape(config_.outputs, output.name))
        output.tensor = reshape(output.tensor, *change->model_shape, change->shape);
      response.outputs.push_back(std::move(output));
    }
    rows += job.rows;
    arrivals.push_back(job.arrival);
  }
  times.outputs_ready = Clock::now();
  counters_->add_run(rows, arrivals, times);
  return responses;
}

std::vector<InferResponse> ServedModel::run(std::span<const Job> jobs) const {
  std::vector<InferResponse> responses;
  for (size_t size = jobs.size(); responses.size() < jobs.size(); size = 1) {
    const std::span<const Job> part = jobs.subspan(responses.size(), size);
    try {
      std::ranges::move(run_merged(part), std::back_inserter(responses));
    } catch (...) {
      if (size == 1) responses.push_back(failure(current_failure(), part[0].arrival));
    }
  }
  return responses;
}

InferResponse ServedModel::failure(Outcome outcome, Clock::time_point arrival) const {
  counters_->add_failure(arrival);
  return {std::move(outcome), description_.name, version_};
}

}  // namespace strop::serve
