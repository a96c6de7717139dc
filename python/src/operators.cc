#include "binding.h"
#include "ops/operator.h"

namespace strop::python {

void bind_operators(nb::module_& module) {
  module.def(
      "operators",
      [] {
        nb::list entries;
        for (const Registry::Entry& entry : Registry::standard().entries()) {
          entries.append(nb::make_tuple(to_str(entry.domain), to_str(entry.op_type), entry.since));
        }
        return entries;
      },
      "The domain, name and first opset of each operator definition, sorted.");
}

}  // namespace strop::python
