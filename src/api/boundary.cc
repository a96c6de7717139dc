#include "api/boundary.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/cancel.h"
#include "base/log.h"
#include "base/version.h"
#include "plugins/plugins.h"

namespace strop::api {
namespace {

/// Not on the heap, which may be full. The message is short enough to lie inside its string.
strop_status out_of_memory{STROP_OUT_OF_MEMORY, "out of memory"};

strop_status described(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& fault) {
    return {STROP_BAD_INPUT, fault.what()};
  } catch (const Cancelled& cancelled) {
    return {STROP_CANCELLED, cancelled.what()};
  } catch (const std::bad_alloc&) {
    return out_of_memory;
  } catch (const std::exception& other) {
    return {STROP_INTERNAL, other.what()};
  } catch (...) {
    return {STROP_INTERNAL, "an exception of an unknown type was thrown"};
  }
}

}  // namespace

strop_status* status_of(const std::exception_ptr& error) noexcept {
  try {
    return new strop_status(described(error));
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

void read_versioned(const void* given, void* known, size_t known_size, size_t first_size) {
  // A larger size is an uninitialised one.
  constexpr size_t kMaxSize = 1024;
  size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size < first_size || size > kMaxSize)
    fail("the options' struct_size is {}: set it to the size of the structure, which is {}", size, known_size);
  const auto* bytes = static_cast<const char*>(given);
  const size_t common = std::min(size, known_size);
  if (std::any_of(bytes + common, bytes + size, [](char byte) { return byte != 0; }))
    fail("the options set a field that Strop {} does not have", kVersion);
  std::memcpy(known, given, common);
}

}  // namespace strop::api

using strop::api::guarded;
using strop::api::not_null;

int32_t strop_status_code(const strop_status* status) { return status != nullptr ? status->code : STROP_OK; }

const char* strop_status_message(const strop_status* status) {
  return status != nullptr ? status->message.c_str() : "";
}

void strop_status_free(strop_status* status) {
  if (status != &strop::api::out_of_memory) delete status;
}

const char* strop_version() { return strop::kVersion; }

strop_status* strop_set_log_level(const char* level) {
  return guarded([&] { strop::set_log_level(not_null(level, "level")); });
}

strop_status* strop_load_plugin(const char* path) {
  return guarded([&] { strop::load_plugin(not_null(path, "path")); });
}
