#pragma once

#include <optional>
#include <string>
#include <vector>

#include "serve/protocol.h"

namespace strop::serve {

/// Its shapes are whole, with -1 for a free size.
struct ConfiguredTensor {
  std::string name;
  /// Undefined, and empty, if the file leaves them out.
  DType dtype = DType::kUndefined;
  Shape shape;
  /// From `reshape`, where the model sees another shape than clients do. It has the same free sizes, in order.
  std::optional<Shape> model_shape;
};

/// What a `config.pbtxt` says. The defaults stand for a model without one.
struct ModelConfig {
  std::string file_name = "model.onnx";
  std::optional<int> max_batch_size;
  double max_wait_seconds = 0;
  /// 0 leaves the server's limit.
  int queue_length = 0;
  double queue_seconds = 0;
  std::vector<ConfiguredTensor> inputs, outputs;
  /// How many of the highest versions to load, unless `versions` names them.
  size_t latest_versions = 1;
  std::vector<int64_t> versions;
};

/// Fails on fields that would change answers and are not supported, and warns of those that it ignores.
ModelConfig read_config(const std::string& path, const std::string& model_name);

/// A small text file, without a byte order mark.
std::string read_text(const std::string& path);

}  // namespace strop::serve
