#include "binding.h"
#include "io/files.h"
#include "report/html.h"

namespace strop::python {

void bind_report(nb::module_& module) {
  module.def("write_html",
             [](nb::handle json, nb::handle path) { write_file(to_path(path), to_html(from_str(json))); });
}

}  // namespace strop::python
