#include "session/session.h"

#include <cstddef>
#include <mutex>
#include <utility>

#include "api/arrays.h"
#include "api/boundary.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/run/tensors.h"
#include "base/device.h"
#include "base/limits.h"
#include "io/onnx.h"
#include "session/async.h"
#include "session/recipe.h"

namespace strop::api {
namespace {

/// A model's inputs or outputs as C sees them. The originals must outlive this.
class PortList {
 public:
  explicit PortList(const std::vector<Port>& ports) : entries_(ports.size()) {
    for (size_t i = 0; i < ports.size(); ++i) {
      const Port& port = ports[i];
      Entry& entry = entries_[i];
      for (const Dim& dim : port.declared.shape.value_or(Dims())) {
        entry.shape.push_back(dim.is_constant() ? dim.value() : int64_t{STROP_UNKNOWN});
        entry.names.emplace_back(dim.name());
      }
      for (const std::string& name : entry.names) entry.name_pointers.push_back(name.c_str());
      entry.port = {.name = port.name.c_str(),
                    .dtype = number_of(port.declared.dtype),
                    .rank = port.declared.shape ? static_cast<int32_t>(entry.shape.size()) : STROP_UNKNOWN,
                    .shape = entry.shape.data(),
                    .dim_names = entry.name_pointers.data(),
                    .required = !port.is_optional && !port.default_value};
    }
  }

  size_t size() const { return entries_.size(); }
  const strop_port* at(size_t index) const { return index < size() ? &entries_[index].port : nullptr; }

 private:
  struct Entry {
    strop_port port;
    Shape shape;
    std::vector<std::string> names;
    std::vector<const char*> name_pointers;
  };

  std::vector<Entry> entries_;
};

Names names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  for (const Port& port : ports) names.push_back(port.name);
  return std::make_shared<const std::vector<std::string>>(std::move(names));
}

strop_session_options known_options(const strop_session_options* given) {
  return options_from(given, offsetof(strop_session_options, max_device_memory));
}

ShapeRange to_range(const strop_shape_range& range) {
  const std::string input = not_null(range.input, "the input of a shape range");
  if (range.rank < 0 || range.rank > static_cast<int32_t>(kMaxRank))
    fail("the range of input '{}' must have a rank from 0 to {}, not {}", input, kMaxRank, range.rank);
  const auto shape = [&](const int64_t* sizes) {
    return range.rank == 0 ? Shape() : Shape(not_null(sizes, "a shape of a range"), sizes + range.rank);
  };
  return {input, shape(range.min), shape(range.opt), shape(range.max)};
}

SessionOptions to_options(const Model& model, const strop_session_options& given) {
  if (given.runners < 0) fail("runners cannot be {}", given.runners);
  SessionOptions options{.threads = given.threads, .simplify = given.no_simplify == 0};
  if (is_given(given.recipe)) options = with_recipe(given.recipe, model, options);
  if (is_given(given.device)) options.device = given.device;
  if (is_given(given.precision)) options.precision = given.precision;
  if (is_given(given.cache)) options.cache = given.cache;
  options.fallback = given.no_fallback == 0;
  options.max_device_memory = given.max_device_memory;
  for (size_t i = 0; i < given.shape_range_count; ++i)
    options.shape_ranges.push_back(to_range(not_null(given.shape_ranges, "shape_ranges")[i]));
  return options;
}

std::optional<uintptr_t> stream_of(const strop_run_options& how) {
  return how.stream != nullptr ? std::optional(reinterpret_cast<uintptr_t>(how.stream)) : std::nullopt;
}

/// `gpu` is the session's.
std::vector<Tensor> arrange(const Session& session, const strop_array* inputs, size_t count,
                            const strop_run_options& how = {}, std::optional<int> gpu = {}) {
  const std::vector<Port>& ports = session.inputs();
  if (count > ports.size()) fail("the model takes {} inputs, but got {}", ports.size(), count);
  if (count > 0) not_null(inputs, "inputs");
  std::vector<Tensor> tensors(ports.size());
  for (size_t i = 0; i < count; ++i) {
    const size_t index = inputs[i].name != nullptr ? session.input_index(inputs[i].name) : i;
    if (tensors[index]) fail("input '{}' is given twice", ports[index].name);
    try {
      if (how.input_devices == nullptr || how.input_devices[i] == STROP_HOST) {
        tensors[index] = to_tensor(inputs[i], ports[index].declared.item_dtype);
        continue;
      }
      cuda::check_reachable(how.input_devices[i], gpu);
      tensors[index] = to_device_tensor(inputs[i], *gpu, stream_of(how));
    } catch (const Error& error) {
      fail("input '{}': {}", ports[index].name, error.what());
    }
  }
  return tensors;
}

}  // namespace
}  // namespace strop::api

using namespace strop::api;

struct strop_session {
  strop_session(strop::Model model, const strop_session_options& options)
      : strop_session(model, to_options(model, options), options.runners) {}
  strop_session(const strop_session&) = delete;
  strop_session& operator=(const strop_session&) = delete;
  // The pointer stays valid meanwhile, since a callback may still start a run.
  ~strop_session() { delete runner_; }

  /// Its threads start with the first asynchronous run.
  strop::AsyncRunner& runner() const {
    const std::lock_guard lock(mutex_);
    if (runner_ == nullptr) runner_ = new strop::AsyncRunner(engine, runners_);
    return *runner_;
  }

  void cancel() const {
    const std::lock_guard lock(mutex_);
    if (runner_ != nullptr) runner_->cancel();
  }

  const strop::Session engine;
  const std::optional<int> gpu;
  const PortList inputs{engine.inputs()};
  const PortList outputs{engine.outputs()};
  const Names output_names = names_of(engine.outputs());

 private:
  strop_session(strop::Model& model, const strop::SessionOptions& options, int runners)
      : engine(std::move(model), options), gpu(strop::cuda::ordinal_of(options.device)), runners_(runners) {}

  int runners_;
  mutable std::mutex mutex_;
  mutable strop::AsyncRunner* runner_ = nullptr;
};

strop_status* strop_session_open(const char* path, const strop_session_options* options, strop_session** session) {
  return guarded([&] {
    *not_null(session, "session") = nullptr;
    const strop_session_options known = known_options(options);
    *session = new strop_session(strop::read_model(not_null(path, "path")), known);
  });
}

strop_status* strop_session_open_bytes(const void* bytes, size_t size, const strop_session_options* options,
                                       strop_session** session) {
  return guarded([&] {
    *not_null(session, "session") = nullptr;
    const strop_session_options known = known_options(options);
    const std::string_view view(static_cast<const char*>(not_null(bytes, "bytes")), size);
    *session = new strop_session(strop::parse_model(view, nullptr), known);
  });
}

void strop_session_free(strop_session* session) { delete session; }

size_t strop_session_input_count(const strop_session* session) {
  return session != nullptr ? session->inputs.size() : 0;
}

size_t strop_session_output_count(const strop_session* session) {
  return session != nullptr ? session->outputs.size() : 0;
}

const strop_port* strop_session_input(const strop_session* session, size_t index) {
  return session != nullptr ? session->inputs.at(index) : nullptr;
}

const strop_port* strop_session_output(const strop_session* session, size_t index) {
  return session != nullptr ? session->outputs.at(index) : nullptr;
}

int32_t strop_session_threads(const strop_session* session) {
  return session != nullptr ? session->engine.threads() : 0;
}

strop_status* strop_session_run(const strop_session* session, const strop_array* inputs, size_t count,
                                strop_outputs** outputs) {
  return strop_session_run_with(session, inputs, count, nullptr, outputs);
}

strop_status* strop_session_run_with(const strop_session* session, const strop_array* inputs, size_t count,
                                     const strop_run_options* options, strop_outputs** outputs) {
  return guarded([&] {
    *not_null(outputs, "outputs") = nullptr;
    const strop::Session& engine = not_null(session, "session")->engine;
    const strop_run_options how = options_from(options);
    if (how.reserved != 0) strop::fail("the options' reserved field must be 0");
    std::vector<strop::Tensor> results =
        engine.run(arrange(engine, inputs, count, how, session->gpu), {stream_of(how), how.outputs_on_device != 0});
    for (const strop::Tensor& result : results) {
      if (result.device() != nullptr && how.stream == nullptr) result.device()->share_with(strop::cuda::kDefaultStream);
    }
    *outputs = new strop_outputs(std::move(results), session->output_names);
  });
}

strop_status* strop_session_device_memory(const strop_session* session, strop_device_memory* memory) {
  return guarded([&] {
    const strop::DeviceMemoryUse use = not_null(session, "session")->engine.device_memory();
    *not_null(memory, "memory") = {use.weights, use.arenas, use.held, use.peak};
  });
}

strop_status* strop_session_run_async(const strop_session* session, const strop_array* inputs, size_t count,
                                      strop_callback done, void* context) {
  const auto answer = [=](std::vector<strop::Tensor> results, const std::exception_ptr& error) {
    strop_outputs* outputs = nullptr;
    const auto collect = [&] { outputs = new strop_outputs(std::move(results), session->output_names); };
    strop_status* status = error ? status_of(error) : guarded(collect);
    done(context, outputs, status);
  };
  return guarded([&] {
    not_null(done, "done");
    std::vector<strop::Tensor> tensors = arrange(not_null(session, "session")->engine, inputs, count);
    session->runner().run_async(std::move(tensors), answer);
  });
}

void strop_session_cancel(const strop_session* session) {
  if (session != nullptr) session->cancel();
}
