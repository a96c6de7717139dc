#include "binding.h"

#include <unistd.h>

#include "base/cancel.h"
#include "base/trace.h"
#include "io/onnx.h"

namespace strop::python {
namespace {

constexpr int64_t kSignalPollNs = 50'000'000;

int64_t to_size(nb::handle value, nb::handle name) {
  int64_t size = 0;
  if (!nb::try_cast(value, size) || size < 0)
    fail("{} is not a size, for '{}'", from_str(nb::repr(value)), from_str(name));
  return size;
}

}  // namespace

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::str to_str(std::string_view text) {
  return nb::borrow<nb::str>(
      checked(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape")));
}

std::string from_str(nb::handle text) {
  if (PyUnicode_Check(text.ptr())) {
    return from_str(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  }
  if (!PyBytes_Check(text.ptr())) fail("expected a string, but got {}", Py_TYPE(text.ptr())->tp_name);
  return {PyBytes_AS_STRING(text.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(text.ptr()))};
}

std::string to_path(nb::handle path) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(path.ptr(), static_cast<void*>(&bytes)) == 0) throw nb::python_error();
  return from_str(nb::steal(bytes));
}

int to_threads(nb::handle threads) {
  int count = 0;
  if (!threads.is_none() && (!nb::try_cast(threads, count) || count < 1)) {
    fail("threads must be a positive integer or None, not {}", from_str(nb::repr(threads)));
  }
  return count;
}

SizeOptions to_sizes(nb::handle shapes, nb::handle dims) {
  SizeOptions sizes;
  for (const nb::handle name : shapes.is_none() ? nb::dict() : nb::borrow(shapes)) {
    Shape& shape = sizes.shapes[from_str(name)];
    for (const nb::handle size : nb::object(shapes[name])) shape.push_back(to_size(size, name));
  }
  for (const nb::handle name : dims.is_none() ? nb::dict() : nb::borrow(dims)) {
    sizes.dims[from_str(name)] = to_size(nb::object(dims[name]), name);
  }
  return sizes;
}

std::function<Model()> model_reader(nb::handle source) {
  if (!PyBytes_Check(source.ptr())) return [path = to_path(source)] { return read_model(path); };
  const std::string_view bytes(PyBytes_AS_STRING(source.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(source.ptr())));
  const std::shared_ptr<const void> owner(source.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return [bytes, owner] { return parse_model(bytes, owner); };
}

ModelSource to_source(nb::handle model) {
  return PyBytes_Check(model.ptr()) ? ModelSource{"(bytes)", model_reader(model)} : model_file(to_path(model));
}

void run_interruptibly(const std::function<void()>& work) {
  const CancelScope scope([next_poll = int64_t{0}, raised = false]() mutable {
    const int64_t now = now_ns();
    if (raised || now < next_poll) return raised;
    // The first call only starts the clock, so that a short run never waits for the GIL. Nor does any thread but the
    // main one, since no other handles signals.
    if (next_poll != 0 && gettid() == getpid()) {
      const nb::gil_scoped_acquire gil;
      raised = PyErr_CheckSignals() != 0;
    }
    next_poll = now + kSignalPollNs;
    return raised;
  });
  try {
    const nb::gil_scoped_release released;
    work();
  } catch (const Cancelled&) {
    throw nb::python_error();
  }
}

}  // namespace strop::python
