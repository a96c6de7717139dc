#pragma once

#include <string>
#include <vector>

#include "io/image.h"
#include "verify/inputs.h"

namespace strop {

/// Inputs that the user has in files.
struct InputFiles {
  /// Each is `NAME=FILE`, or just a path. Without a name, a `.npz` or a `test_data_set_N` folder gives several inputs,
  /// and any other file is for the model's only one.
  std::vector<std::string> sources;
  ImageOptions image;
};

/// Adds the files' tensors to `request.given`, in the types that the model takes. Returns a sentence for each image,
/// saying how it was resized and normalised.
std::vector<std::string> read_input_files(const Model& model, const InputFiles& files, InputRequest& request);

}  // namespace strop
