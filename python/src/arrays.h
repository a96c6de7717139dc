#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "graph/graph.h"

namespace strop::python {

/// Call once, before the others.
void import_numpy();

/// The Python objects whose memory some tensors view. Destroy it after them, with the GIL held.
using Lenders = std::vector<nanobind::object>;

class DeviceInputs;

/// Converts an array, a list for a sequence, a dict for a map, or `None`. A dense array is viewed, not copied. Plain
/// Python numbers take the type that `port` declares if they are of its kind. An error names the port. Only
/// with `device` may an array be on a GPU.
Tensor from_python(nanobind::handle value, const Port& port, Lenders& lenders, DeviceInputs* device = nullptr);
/// An array on the host.
Tensor from_array(nanobind::handle value, Lenders& lenders);

/// The reverse. An array takes over the tensor's memory.
nanobind::object to_python(Tensor tensor);

nanobind::object to_numpy_dtype(DType dtype);
/// These two fail on a type that the other side lacks.
DType from_dlpack_dtype(nanobind::dlpack::dtype type);
nanobind::dlpack::dtype to_dlpack_dtype(DType dtype);

}  // namespace strop::python
