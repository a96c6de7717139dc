#pragma once

#include <span>
#include <string>

#include "serve/protocol.h"

// The JSON of every answer but an inference's.
namespace strop::serve {

std::string error_json(std::string_view message);
std::string server_json();
std::string metadata_json(const ModelDescription& model);
std::string config_json(const ModelDescription& model);
std::string statistics_json(std::span<const ModelStatistics> models);
std::string index_json(std::span<const IndexEntry> entries);

}  // namespace strop::serve
