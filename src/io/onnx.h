#pragma once

#include <string>
#include <string_view>

#include "graph/model.h"

namespace strop {

/// Maps the file and reads it in place: weights stay views of the mapping. Nodes come back sorted, with their origins
/// set, and not yet inferred. An error names the file and the cause.
Model read_model(const std::string& path);
/// Reads a model from memory that `owner` keeps alive. It may not have external data.
Model parse_model(std::string_view bytes, std::shared_ptr<const void> owner);

struct WriteOptions {
  /// Puts the weights in `PATH.data`. A model over 2 GB gets that in any case.
  bool external_data = false;
};

/// Replaces `path` atomically, so it may be the file that the model was read from.
void write_model(const Model& model, const std::string& path, const WriteOptions& options = {});
std::string serialize_model(const Model& model);

}  // namespace strop
