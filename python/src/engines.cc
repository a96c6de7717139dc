#include "binding.h"
#include "doctor/doctor.h"
#include "engines/engine.h"

namespace strop::python {

void bind_engines(nb::module_& module) {
  module.def("serve_as_worker", serve_as_worker, nb::call_guard<nb::gil_scoped_release>());
  module.def("doctor", [](nb::handle programs) {
    const std::string folder = to_path(programs);
    std::string report;
    run_interruptibly([&] { report = to_json(doctor(folder)); });
    return to_str(report);
  });
  module.def("set_worker_programs", [](nb::handle python, nb::list strop) {
    worker_programs() = {.strop = {}, .python = to_path(python)};
    for (const nb::handle argument : strop) worker_programs().strop.push_back(to_path(argument));
  });
}

}  // namespace strop::python
