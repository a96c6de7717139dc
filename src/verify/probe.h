#pragma once

#include <span>

#include "engines/engine.h"
#include "verify/difference.h"

namespace strop {

// Reading a model's tensors, on any engine.

/// Makes outputs of the main graph's tensors `names`, unless they are already. Fails on a name that it lacks.
void expose_tensors(Model& model, std::span<const std::string> names);
/// The model with the tensors `names` in place of its outputs. With no names, it is unchanged.
ModelSource with_outputs(const ModelSource& model, std::vector<std::string> names);

/// Those of `inputs` that the model takes, in the float types that it declares.
std::vector<NamedTensor> inputs_for(const Graph& graph, std::span<const NamedTensor> inputs);
std::vector<NamedTensor> run_once(const EngineChoice& engine, Model model, const SessionOptions& options,
                                  std::span<const NamedTensor> inputs);

/// Changes nothing unless both types are floats.
Tensor convert_float(const Tensor& tensor, DType dtype);
/// Compares `expected` with its namesake among `actual`, which may hold another float type.
Difference difference_at(const NamedTensor& expected, std::span<const NamedTensor> actual);
bool has_nan(const Tensor& tensor);

}  // namespace strop
