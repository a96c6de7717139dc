#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace strop {

// What these functions read owns its memory. An error names the file and the cause.

/// Reads a `.npy`, a `.npz` that holds one array, or a `.pb` with a tensor, a sequence or an optional. An empty
/// optional gives an empty `Tensor`.
Tensor read_tensor(const std::string& path);

/// Reads the arrays of a `.npz`, the files `PREFIX_0.pb`, `PREFIX_1.pb`... of a `test_data_set_N` folder in that order,
/// or one file. A name is empty where the file gives none.
std::vector<NamedTensor> read_tensors(const std::string& path, const std::string& prefix = "input");

/// Writes `.npy`, `.npz` or `.pb`, by the path's extension.
void write_tensor(const std::string& path, const Tensor& tensor, const std::string& name = {});

/// Writes a `.npz`, one tensor to a `.npy` or `.pb`, or else a folder of `PREFIX_0.pb`, `PREFIX_1.pb`...
void write_tensors(const std::string& path, std::span<const NamedTensor> tensors, const std::string& prefix = "output");

/// The same values as `dtype`. Fails, naming a value, if one would change.
Tensor convert_losslessly(const Tensor& tensor, DType dtype);

}  // namespace strop
