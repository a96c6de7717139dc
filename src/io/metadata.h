#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/model.h"

namespace strop {

/// What a model says about itself.
struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  int64_t model_version = 0;
  std::string description;
  std::string graph_description;
  std::vector<std::pair<std::string, std::string>> properties;
};

Metadata metadata_of(const Model& model);

}  // namespace strop
