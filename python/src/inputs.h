#pragma once

#include "arrays.h"
#include "binding.h"
#include "verify/input_files.h"

namespace strop::python {

/// Takes `None`, the path of a file of inputs, or a mapping from names to arrays or `Path`s.
void add_inputs(nb::handle inputs, const std::function<Model()>& read_model, std::vector<NamedTensor>& given,
                InputFiles& files, Lenders& lenders);

}  // namespace strop::python
