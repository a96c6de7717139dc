#pragma once

#include <exception>
#include <string>

#include "base/error.h"
#include "strop/strop.h"

// What every function of the C interface does on the way in and out.

struct strop_status {
  int32_t code;
  std::string message;
};

namespace strop::api {

strop_status* status_of(const std::exception_ptr& error) noexcept;

/// Calls `work`, and turns anything that it throws into a status.
template <typename Work>
strop_status* guarded(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return status_of(std::current_exception());
  }
}

template <typename T>
T* not_null(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail("{} is null", name);
  return pointer;
}

/// Copies a structure that starts with its size. It may be of a later version, as long as the fields that this one
/// lacks are zero, or of an earlier one, whose size is at least `first_size`.
void read_versioned(const void* given, void* known, size_t known_size, size_t first_size);

template <typename Options>
Options options_from(const Options* given, size_t first_size = sizeof(Options)) {
  Options options{};
  if (given != nullptr) read_versioned(given, &options, sizeof options, first_size);
  return options;
}

inline bool is_given(const char* text) { return text != nullptr && *text != 0; }

}  // namespace strop::api
