#include "device_options.h"

#include <nanobind/stl/vector.h>

#include "base/error.h"

namespace strop::python {

size_t to_device_memory_limit(nb::handle bytes) {
  size_t limit = 0;
  if (!bytes.is_none() && (!nb::try_cast(bytes, limit) || limit == 0))
    fail("max_device_memory must be a positive number of bytes, not {}", from_str(nb::repr(bytes)));
  return limit;
}

std::vector<ShapeRange> to_shape_ranges(nb::handle ranges) {
  std::vector<ShapeRange> list;
  if (ranges.is_none()) return list;
  for (const nb::handle input : ranges) {
    std::vector<Shape> shapes;
    if (!nb::try_cast(nb::object(ranges[input]), shapes) || shapes.size() != 3)
      fail("the range of input '{}' must be three shapes: min, opt and max", from_str(input));
    list.push_back({from_str(input), shapes[0], shapes[1], shapes[2]});
  }
  return list;
}

}  // namespace strop::python
