#pragma once

#include <string>
#include <vector>

#include "serve/served_model.h"

// What is on disk at `ServerOptions::path`: one model, or `{name}/{version}/model.onnx` with `{name}/config.pbtxt`.
namespace strop::serve {

/// Sorted.
std::vector<std::string> list_models(const ServerOptions& options);
/// The versions to load. Refuses any name that `list_models` does not give, so none can lead out of the repository.
std::vector<ModelFile> find_versions(const ServerOptions& options, const std::string& name);

/// The number that `text` spells, without a sign or a leading zero, or else 0.
int64_t parse_version(std::string_view text);

}  // namespace strop::serve
