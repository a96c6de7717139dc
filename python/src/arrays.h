#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "graph/graph.h"

namespace strop::python {

/// Call once, before the others.
void import_numpy();

/// The Python objects whose memory some tensors view. Destroy it after them, with the GIL held.
using Lenders = std::vector<nanobind::object>;

/// Converts an array, a list for a sequence, a dict for a map, or `None`. A dense array is viewed, not copied. Plain
/// Python numbers take the type that `port` declares if they are of its kind. An error names the port.
Tensor from_python(nanobind::handle value, const Port& port, Lenders& lenders);

/// The reverse. An array takes over the tensor's memory.
nanobind::object to_python(Tensor tensor);

}  // namespace strop::python
