#pragma once

#include <string>
#include <vector>

#include "runtime/backend.h"

namespace strop {

/// Adds the back ends and operators of a shared library to this process, for good. A second load of one does nothing.
void load_plugin(const std::string& path);
/// Their absolute paths, in the order of loading.
std::vector<std::string> loaded_plugins();

/// Opens `NAME[:INDEX]`. Null if no plug-in has a back end of that name.
std::unique_ptr<Backend> open_plugin_backend(std::string_view device, int threads, const std::string& precision);
bool is_plugin_device(std::string_view device);

}  // namespace strop
