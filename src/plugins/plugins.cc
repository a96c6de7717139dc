// Loads plug-ins, and keeps their back ends by name.

#include "plugins/plugins.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <mutex>

#include "ops/custom.h"
#include "plugins/views.h"

namespace strop {
namespace {

struct Loaded {
  std::mutex mutex;
  std::vector<std::string> paths;
  std::map<std::string, const strop_backend*, std::less<>> backends;
};

Loaded& loaded() {
  static Loaded all;
  return all;
}

/// The library is never closed: it may have started threads, and sessions may outlive any owner.
const strop_plugin& open_library(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    std::string_view reason = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
    if (reason.starts_with(path + ": ")) reason.remove_prefix(path.size() + 2);
    fail("{}", reason);
  }
  const auto entry = reinterpret_cast<decltype(&strop_plugin_entry)>(dlsym(library, "strop_plugin_entry"));
  if (entry == nullptr) fail("it does not define strop_plugin_entry");
  const strop_plugin* plugin = nullptr;
  plugins::call({}, [&](strop_error* error) { return (plugin = entry(STROP_PLUGIN_VERSION, error)) == nullptr; });
  if (plugin->version != STROP_PLUGIN_VERSION)
    fail("it was built for version {} of the interface, and this Strop has {}", plugin->version, STROP_PLUGIN_VERSION);
  return *plugin;
}

template <typename T>
std::span<const T> entries(const T* first, size_t count) {
  if (first == nullptr && count > 0) fail("its table counts entries that it does not point to");
  return {first, count};
}

void check(const strop_backend& table) {
  const std::string_view name = table.name != nullptr ? table.name : "";
  if (name.empty() || name.find(':') != std::string_view::npos) fail("'{}' cannot be the name of a back end", name);
  if (name == "cpu" || name == "cuda" || loaded().backends.contains(name))
    fail("there is a back end '{}' already", name);
  if (!table.open || !table.close || !table.claim || !table.compile || !table.release || !table.submit)
    fail("the back end '{}' lacks one of open, close, claim, compile, release and submit", name);
  const int buffer_calls = !!table.allocate + !!table.deallocate + !!table.upload + !!table.download;
  if (buffer_calls % 4 != 0)
    fail("the back end '{}' needs all of allocate, deallocate, upload and download, or none", name);
}

void add(const strop_plugin& plugin) {
  const std::span backends = entries(plugin.backends, plugin.backend_count);
  const std::span operators = entries(plugin.operators, plugin.operator_count);
  if (backends.empty() && operators.empty()) fail("it has no back end and no operator");
  std::ranges::for_each(backends, check);
  for (const strop_operator& table : operators) {
    if (!table.domain || !table.op_type || !table.infer || !table.compute)
      fail("an operator lacks one of domain, op_type, infer and compute");
  }
  for (const strop_operator& table : operators) {
    define_custom_operator(table.domain, table.op_type,
                           [&table](const Node& node) { return plugins::make_operator(table, node); });
  }
  for (const strop_backend& table : backends) loaded().backends.emplace(table.name, &table);
}

const strop_backend* find_backend(std::string_view device) {
  const std::lock_guard lock(loaded().mutex);
  const auto found = loaded().backends.find(device.substr(0, device.find(':')));
  return found != loaded().backends.end() ? found->second : nullptr;
}

}  // namespace

void load_plugin(const std::string& path) {
  if (path.empty()) fail("the path of a plug-in is empty");
  // Given a bare name, the loader would search the system's folders.
  const std::string absolute = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  const std::lock_guard lock(loaded().mutex);
  if (std::ranges::count(loaded().paths, absolute) > 0) return;
  try {
    add(open_library(absolute));
  } catch (const Error& error) {
    fail("cannot load the plug-in '{}': {}", path, error.what());
  }
  loaded().paths.push_back(absolute);
}

std::vector<std::string> loaded_plugins() {
  const std::lock_guard lock(loaded().mutex);
  return loaded().paths;
}

bool is_plugin_device(std::string_view device) { return find_backend(device) != nullptr; }

std::unique_ptr<Backend> open_plugin_backend(std::string_view device, int threads, const std::string& precision) {
  const strop_backend* table = find_backend(device);
  if (table == nullptr) return nullptr;
  strop_device_options options{.threads = threads, .precision = precision.c_str()};
  if (const size_t colon = device.find(':'); colon != std::string_view::npos) {
    const char* const end = device.data() + device.size();
    const auto [stop, problem] = std::from_chars(device.data() + colon + 1, end, options.index);
    if (problem != std::errc() || stop != end || options.index < 0) fail("the device '{}' has no valid index", device);
  }
  return plugins::open_backend(*table, options);
}

}  // namespace strop
