#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace strop {

struct Port;

// What these functions read owns its memory. An error names the file and the cause.

/// Reads a `.npy`, a `.npz` that holds one array, or a `.pb` with a tensor, a sequence, a map or an optional. An
/// optional cannot be told from a sequence until `convert_for_port`.
Tensor read_tensor(const std::string& path);

/// Reads the arrays of a `.npz`, the files `PREFIX_0.pb`, `PREFIX_1.pb`... of a `test_data_set_N` folder in that order,
/// or one file. A name is empty where the file gives none.
std::vector<NamedTensor> read_tensors(const std::string& path, const std::string& prefix = "input");

/// The same for the bytes of one file, which are told apart by their content.
std::vector<NamedTensor> decode_tensors(std::string_view bytes);

/// Writes `.npy`, `.npz` or `.pb`, by the path's extension.
void write_tensor(const std::string& path, const Tensor& tensor, const std::string& name = {});

/// Writes a `.npz`, one tensor to a `.npy` or `.pb`, or else a folder of `PREFIX_0.pb`, `PREFIX_1.pb`...
void write_tensors(const std::string& path, std::span<const NamedTensor> tensors, const std::string& prefix = "output");

/// The same values as `dtype`. Fails, naming a value, if one would change.
Tensor convert_losslessly(const Tensor& tensor, DType dtype);
/// Makes what a file held into the type that `port` declares: without loss, and unwrapped if it is an optional.
Tensor convert_for_port(const Tensor& tensor, const Port& port);

}  // namespace strop
