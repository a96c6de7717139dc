#pragma once

#include "binding.h"

namespace strop::python {

/// Takes a positive number of bytes, or `None` for no limit.
size_t to_device_memory_limit(nb::handle bytes);
/// Takes `None`, or a mapping from inputs' names to three shapes: min, opt and max.
std::vector<ShapeRange> to_shape_ranges(nb::handle ranges);

}  // namespace strop::python
