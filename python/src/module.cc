#include <cstring>

#include "arrays.h"
#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "binding.h"
#include "device_arrays.h"

namespace nb = nanobind;

namespace {

/// Unlike nanobind's own translation, this copes with a message that quotes a name which is not UTF-8.
void translate_error(const std::exception_ptr& exception, void* error_type) {
  try {
    std::rethrow_exception(exception);
  } catch (const strop::Error& error) {
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(error_type), message.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace strop::python;
  import_numpy();
  nb::set_leak_warnings(false);  // A forked child cannot release what its parent's other threads held.

  PyObject* error_type =
      PyErr_NewExceptionWithDoc("strop.Error", "A fault in a model, a file or an input.", PyExc_Exception, nullptr);
  module.attr("Error") = nb::handle(error_type);
  nb::register_exception_translator(translate_error, error_type);

  module.attr("__version__") = strop::kVersion;
  module.def(
      "set_log_level", [](const char* level) { strop::set_log_level(level); }, nb::arg("level"));
  bind_operators(module);
  add_package_folders();
  bind_device_arrays(module);
  bind_session(module);
  bind_engines(module);
  bind_measure(module);
  bind_optimize(module);
  bind_tune(module);
  bind_report(module);
  bind_plugins(module);
}
