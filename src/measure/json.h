#pragma once

#include <functional>
#include <optional>

#include "base/json.h"
#include "measure/workload.h"

namespace strop {

template <typename T, typename Convert>
Json array_of(const std::vector<T>& items, Convert convert) {
  Json array = Json::array();
  for (const T& item : items) array.push_back(convert(item));
  return array;
}

template <typename T, typename Convert = std::identity>
Json or_null(const std::optional<T>& value, Convert convert = {}) {
  return value ? Json(convert(*value)) : Json();
}

Json device_memory_json(const DeviceMemoryUse& use);

/// The fields that the report of a measurement starts with.
Json header(std::string_view command, const Setup& setup);

}  // namespace strop
