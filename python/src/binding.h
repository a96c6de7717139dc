#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>
#include <string_view>

#include "engines/engine.h"
#include "graph/model.h"
#include "verify/inputs.h"

namespace strop::python {

namespace nb = nanobind;

/// Takes over the result of a Python C call, and throws the pending exception if it is null.
nb::object checked(PyObject* result);

/// Bytes that are not UTF-8 become lone surrogates and back, as in Python's file names.
nb::str to_str(std::string_view text);
/// Takes `str` or `bytes`.
std::string from_str(nb::handle text);
/// Takes `str`, `bytes` or `os.PathLike`.
std::string to_path(nb::handle path);
/// Takes a positive `int`, or `None` for every core.
int to_threads(nb::handle threads);
/// Takes shapes by input name and sizes by dimension name, each a mapping or `None`.
SizeOptions to_sizes(nb::handle shapes, nb::handle dims);

/// A function that reads the model at a path, or parses one from `bytes`. It needs no GIL.
std::function<Model()> model_reader(nb::handle source);

/// The same with a name.
ModelSource to_source(nb::handle model);

/// Calls `work` without the GIL. A signal handler that raises, as Ctrl-C's does, cancels it.
void run_interruptibly(const std::function<void()>& work);

void bind_operators(nb::module_& module);
void bind_session(nb::module_& module);
void bind_engines(nb::module_& module);
void bind_measure(nb::module_& module);
void bind_optimize(nb::module_& module);
void bind_tune(nb::module_& module);
void bind_report(nb::module_& module);
void bind_plugins(nb::module_& module);

}  // namespace strop::python
