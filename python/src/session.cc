#include "session/session.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <optional>

#include "arrays.h"
#include "backends/cuda/backend.h"
#include "base/cancel.h"
#include "base/error.h"
#include "binding.h"
#include "declarations.h"
#include "device_arrays.h"
#include "device_options.h"
#include "io/external_data.h"
#include "session/async.h"
#include "session/recipe.h"

namespace strop::python {
namespace {

using namespace nb::literals;

/// Lets one thread stop the runs of others.
struct StopFlag {
  std::atomic<bool> raised = false;
};

/// A `Session` and its port names as Python strings, so that a run converts and hashes none.
class BoundSession {
 public:
  BoundSession(nb::handle model, SessionOptions options, nb::handle recipe, const FixedAxes& fixed)
      : options_(std::move(options)) {
    const auto parse = model_reader(model);
    const std::string path = PyBytes_Check(model.ptr()) ? "" : to_path(model);
    if (!recipe.is_none()) options_ = with_recipe(to_path(recipe), parse(), options_);
    gpu_ = cuda::ordinal_of(options_.device);
    if (gpu_) add_package_folders();
    run_interruptibly([&] {
      Model source = path.empty() ? parse() : read_noting_files(path);
      fix_axes(*source.graph, fixed);
      session_.emplace(std::move(source), options_);
    });
    for (const Port& port : session_->inputs()) input_names_.push_back(to_str(port.name));
    for (const Port& port : session_->outputs()) output_names_.push_back(to_str(port.name));
  }

  const Session& session() const { return *session_; }

  nb::dict run(const nb::dict& feed, nb::handle stream, std::optional<bool> outputs_on_device) const {
    return run_with(feed, stream, outputs_on_device,
                    [&](std::span<const Tensor> inputs, const DeviceRun& how) { return session_->run(inputs, how); });
  }

  /// A span is a kernel's operator, name, origins, output shape, start and end.
  nb::dict run_watched(const nb::dict& feed, const StopFlag& stop, nb::handle spans, nb::handle stream,
                       bool outputs_on_device) const {
    Trace trace;
    nb::dict results =
        run_with(feed, stream, outputs_on_device, [&](std::span<const Tensor> inputs, const DeviceRun& how) {
          const CancelScope scope([&]() -> bool {
            if (stop.raised) fail("the run was stopped, since its terminate flag is set");
            return false;
          });
          check_cancelled();
          return session_->run(inputs, how, spans.is_none() ? nullptr : &trace);
        });
    for (const auto& [kernel, start, end] : trace) {
      spans.attr("append")(nb::make_tuple(to_str(kernel->op), to_str(kernel->kernel), to_tuple(kernel->origins),
                                          to_tuple(kernel->output_shape), start, end));
    }
    return results;
  }

  nb::dict device_memory() const {
    loans_.return_finished();
    DeviceMemoryUse use;
    run_interruptibly([&] { use = session_->device_memory(); });
    nb::dict bytes;
    for (const auto& [name, count] :
         {std::pair("weights", use.weights), {"arenas", use.arenas}, {"held", use.held}, {"peak", use.peak}})
      bytes[name] = count;
    return bytes;
  }

  /// The arguments that a recipe sets.
  nb::tuple tuned_options() const {
    nb::dict precisions;
    for (const auto& [node, precision] : options_.node_precisions) precisions[to_str(node)] = to_str(precision);
    return nb::make_tuple(to_str(options_.device), to_str(options_.precision), precisions);
  }

  nb::dict data_files() const {
    nb::dict paths;
    for (const auto& [location, path] : data_files_) paths[to_str(location)] = to_str(path);
    return paths;
  }

 private:
  template <typename Integers>
  static nb::tuple to_tuple(const Integers& integers) {
    nb::list list;
    for (const auto integer : integers) list.append(integer);
    return nb::tuple(list);
  }

  Model read_noting_files(const std::string& path) {
    ExternalFiles external(path);
    Model model = read_model(path, external);
    for (const auto& entry : external.opened()) data_files_.emplace_back(entry.first, external.resolve(entry.first));
    return model;
  }

  template <typename Run>
  nb::dict run_with(const nb::dict& feed, nb::handle stream, std::optional<bool> outputs_on_device,
                    const Run& run) const {
    DeviceRun how{stream.is_none() ? std::nullopt : to_stream(stream)};
    std::optional<DeviceInputs> device;
    if (gpu_) device.emplace(*gpu_, how.stream, loans_);
    const std::vector<Port>& ports = session_->inputs();
    Lenders lenders;
    lenders.reserve(ports.size());
    std::vector<Tensor> inputs(ports.size());
    size_t found = 0;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (PyObject* value = PyDict_GetItem(feed.ptr(), input_names_[i].ptr())) {
        inputs[i] = from_python(nb::borrow(value), ports[i], lenders, device ? &*device : nullptr);
        ++found;
      }
    }
    if (found < feed.size()) reject_unknown_name(feed);

    how.outputs_on_device = outputs_on_device.value_or(device && device->has_any());
    std::vector<Tensor> outputs;
    const auto work = [&] {
      outputs = run(inputs, how);
      if (device) inputs.clear();  // One on the GPU may wait as it goes.
    };
    run_interruptibly(std::cref(work));  // A reference fits in a std::function without an allocation.

    nb::dict results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      results[output_names_[i]] = outputs[i].device() != nullptr ? to_device_array(std::move(outputs[i]), stream)
                                                                 : to_python(std::move(outputs[i]));
    }
    return results;
  }

  [[noreturn]] void reject_unknown_name(const nb::dict& feed) const {
    for (const auto [name, value] : feed) {
      if (PyUnicode_Check(name.ptr())) session_->input_index(from_str(name));
    }
    fail("the names of inputs must be of type str");
  }

  SessionOptions options_;
  /// The location and the path of each file of external data.
  std::vector<std::pair<std::string, std::string>> data_files_;
  std::optional<int> gpu_;
  std::optional<Session> session_;
  mutable Loans loans_;
  std::vector<nb::str> input_names_;
  std::vector<nb::str> output_names_;
};

nb::object shape_of(const Port& port) {
  if (!port.declared.shape) return nb::none();
  nb::list sizes;
  for (const Dim& dim : *port.declared.shape) {
    if (dim.is_constant()) {
      sizes.append(dim.value());
    } else if (dim.name().empty()) {
      sizes.append(nb::none());
    } else {
      sizes.append(to_str(dim.name()));
    }
  }
  return nb::tuple(sizes);
}

nb::list to_list(const std::vector<Port>& ports) {
  nb::list list;
  for (const Port& port : ports) list.append(nb::cast(port, nb::rv_policy::copy));
  return list;
}

}  // namespace

void bind_session(nb::module_& module) {
  bind_declarations(module);
  nb::class_<Port>(module, "Port", "An input or output as the model declares it.")
      .def_prop_ro("name", [](const Port& port) { return to_str(port.name); })
      .def_prop_ro("dtype", [](const Port& port) { return to_str(name_of(port.declared.dtype)); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("required", [](const Port& port) { return !port.is_optional && !port.default_value; })
      .def("__repr__", [](const Port& port) {
        return nb::str("<Port {!r}: {}>").format(to_str(port.name), to_str(describe(port.declared)));
      });

  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "raised", [](const StopFlag& flag) { return flag.raised.load(); },
          [](StopFlag& flag, bool raised) { flag.raised = raised; });

  nb::class_<BoundSession>(module, "Session")
      .def(
          "__init__",
          [](BoundSession* self, nb::handle model, const char* device, const char* precision, nb::handle threads,
             bool simplify, bool reference_only, nb::handle cache, const nb::dict& node_precisions, nb::handle recipe,
             const nb::dict& shapes, bool fallback, size_t max_device_memory, const nb::dict& shape_ranges) {
            SessionOptions options{.threads = to_threads(threads),
                                   .device = device,
                                   .precision = precision,
                                   .simplify = simplify,
                                   .reference_only = reference_only,
                                   .cache = cache.is_none() ? "" : to_path(cache),
                                   .fallback = fallback,
                                   .max_device_memory = max_device_memory,
                                   .shape_ranges = to_shape_ranges(shape_ranges)};
            for (const auto [node, own] : node_precisions)
              options.node_precisions.emplace_back(from_str(node), from_str(own));
            new (self) BoundSession(model, options, recipe, to_fixed_axes(shapes));
          },
          "model"_a, "device"_a, "precision"_a, "threads"_a.none(), "simplify"_a, "reference_only"_a, "cache"_a.none(),
          "node_precisions"_a, "recipe"_a.none(), "shapes"_a, "fallback"_a, "max_device_memory"_a, "shape_ranges"_a)
      .def("run", &BoundSession::run, "inputs"_a, nb::kw_only(), "stream"_a = nb::none(),
           "outputs_on_device"_a = nb::none(), "Runs the model on inputs by name, and returns outputs by name.")
      .def("_run_watched", &BoundSession::run_watched, "inputs"_a, "stop"_a, "spans"_a.none(), "stream"_a = nb::none(),
           "outputs_on_device"_a = false)
      .def_prop_ro("device_memory", &BoundSession::device_memory)
      .def("_tuned_options", &BoundSession::tuned_options)
      .def("_data_files", &BoundSession::data_files)
      .def("_runner_count", [](const BoundSession& self) { return default_runners(self.session()); })
      .def_prop_ro("inputs", [](const BoundSession& self) { return to_list(self.session().inputs()); })
      .def_prop_ro("outputs", [](const BoundSession& self) { return to_list(self.session().outputs()); })
      .def_prop_ro("threads", [](const BoundSession& self) { return self.session().threads(); });
}

}  // namespace strop::python
