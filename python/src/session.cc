#include "session/session.h"

#include <unistd.h>

#include <optional>

#include "arrays.h"
#include "base/error.h"
#include "binding.h"
#include "session/async.h"
#include "session/recipe.h"

namespace strop::python {
namespace {

using namespace nb::literals;

/// A `Session` and its port names as Python strings, so that a run converts and hashes none.
class BoundSession {
 public:
  BoundSession(nb::handle model, SessionOptions options, nb::handle recipe) {
    const auto read = model_reader(model);
    if (!recipe.is_none()) options = with_recipe(to_path(recipe), read(), options);
    run_interruptibly([&] { session_.emplace(read(), options); });
    for (const Port& port : session_->inputs()) input_names_.push_back(to_str(port.name));
    for (const Port& port : session_->outputs()) output_names_.push_back(to_str(port.name));
  }

  const Session& session() const { return *session_; }

  nb::dict run(const nb::dict& feed) const {
    const std::vector<Port>& ports = session_->inputs();
    Lenders lenders;
    lenders.reserve(ports.size());
    std::vector<Tensor> inputs(ports.size());
    size_t found = 0;
    for (size_t i = 0; i < ports.size(); ++i) {
      if (PyObject* value = PyDict_GetItem(feed.ptr(), input_names_[i].ptr())) {
        inputs[i] = from_python(nb::borrow(value), ports[i], lenders);
        ++found;
      }
    }
    if (found < feed.size()) reject_unknown_name(feed);

    std::vector<Tensor> outputs;
    const auto work = [&] { outputs = session_->run(inputs); };
    run_interruptibly(std::cref(work));  // A reference fits in a std::function without an allocation.

    nb::dict results;
    for (size_t i = 0; i < outputs.size(); ++i) results[output_names_[i]] = to_python(std::move(outputs[i]));
    return results;
  }

  /// Python's own executor makes the futures, keeps the inputs alive, and is joined before the interpreter ends.
  nb::object run_async(const nb::dict& feed) {
    if (runners_process_ != getpid()) {  // A forked child has none of its parent's threads.
      runners_ =
          nb::module_::import_("concurrent.futures").attr("ThreadPoolExecutor")(default_runners(*session_), "strop");
      runners_process_ = getpid();
    }
    return runners_.attr("submit")(nb::find(*this).attr("run"), checked(PyDict_Copy(feed.ptr())));
  }

 private:
  [[noreturn]] void reject_unknown_name(const nb::dict& feed) const {
    for (const auto [name, value] : feed) {
      if (PyUnicode_Check(name.ptr())) session_->input_index(from_str(name));
    }
    fail("the names of inputs must be of type str");
  }

  std::optional<Session> session_;
  std::vector<nb::str> input_names_;
  std::vector<nb::str> output_names_;
  nb::object runners_;
  pid_t runners_process_ = 0;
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
  nb::class_<Port>(module, "Port", "An input or output as the model declares it.")
      .def_prop_ro("name", [](const Port& port) { return to_str(port.name); })
      .def_prop_ro("dtype", [](const Port& port) { return to_str(name_of(port.declared.dtype)); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("required", [](const Port& port) { return !port.is_optional && !port.default_value; })
      .def("__repr__", [](const Port& port) {
        return nb::str("<Port {!r}: {}>").format(to_str(port.name), to_str(describe(port.declared)));
      });

  nb::class_<BoundSession>(module, "Session", "A model that is ready to run, from any number of threads at once.")
      .def(
          "__init__",
          [](BoundSession* self, nb::handle model, const char* device, const char* precision, nb::handle threads,
             bool simplify, bool reference_only, nb::handle cache, const nb::dict& node_precisions, nb::handle recipe) {
            SessionOptions options{.threads = to_threads(threads),
                                   .device = device,
                                   .precision = precision,
                                   .simplify = simplify,
                                   .reference_only = reference_only,
                                   .cache = cache.is_none() ? "" : to_path(cache)};
            for (const auto [node, own] : node_precisions)
              options.node_precisions.emplace_back(from_str(node), from_str(own));
            new (self) BoundSession(model, options, recipe);
          },
          "model"_a, "device"_a = "cpu", "precision"_a = "f32", "threads"_a = nb::none(), "simplify"_a = true,
          "reference_only"_a = false, "cache"_a = nb::none(), "node_precisions"_a = nb::dict(), "recipe"_a = nb::none())
      .def("run", &BoundSession::run, "inputs"_a, "Runs the model on inputs by name, and returns outputs by name.")
      .def("run_async", &BoundSession::run_async, "inputs"_a,
           "Starts `run` in the background, and returns a `concurrent.futures.Future` of its outputs.")
      .def_prop_ro("inputs", [](const BoundSession& self) { return to_list(self.session().inputs()); })
      .def_prop_ro("outputs", [](const BoundSession& self) { return to_list(self.session().outputs()); })
      .def_prop_ro("threads", [](const BoundSession& self) { return self.session().threads(); });
}

}  // namespace strop::python
