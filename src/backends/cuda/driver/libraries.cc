#include "backends/cuda/driver/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "backends/cuda/driver/api.h"
#include "base/fork.h"

namespace strop::cuda {
namespace {

namespace fs = std::filesystem;

std::mutex folders_mutex;
std::vector<fs::path> added_folders;

std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders;
  {
    const ForkSafeLock lock(folders_mutex);
    folders = added_folders;
  }
  // In a wheel, this code lies under the folder that NVIDIA's are installed in.
  Dl_info own{};
  dladdr(&added_folders, &own);
  for (fs::path folder = own.dli_fname; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() == "site-packages" || folder.filename() == "dist-packages") folders.push_back(folder);
  }
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = std::getenv(variable);
    glob_t found{};
    if (prefix == nullptr ||
        glob(fmt::format("{}/lib/python3*/site-packages", prefix).c_str(), 0, nullptr, &found) != 0)
      continue;
    folders.insert(folders.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    globfree(&found);
  }
  return folders;
}

/// An empty one stands for the loader's own search.
std::vector<fs::path> search_folders(std::string_view wheel) {
  std::vector<fs::path> folders;
  if (wheel.empty()) return {{}};
  for (const fs::path& packages : package_folders()) {
    folders.insert(folders.end(), {packages / "nvidia/cu13/lib", packages / "nvidia" / wheel / "lib"});
  }
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* toolkit = std::getenv(variable); toolkit != nullptr && *toolkit != '\0')
      folders.insert(folders.end(), {fs::path(toolkit) / "lib64", fs::path(toolkit) / "lib"});
  }
  folders.insert(folders.end(), {{}, "/usr/local/cuda/lib64"});
  return folders;
}

}  // namespace

Unavailable::Unavailable(std::string what_is_wrong, std::string what_mends_it)
    : Error(fmt::format("CUDA is not available: {}{}{}", what_is_wrong,
                        what_mends_it.empty() ? "" : ". To mend it: ", what_mends_it)),
      fault(std::move(what_is_wrong)),
      remedy(std::move(what_mends_it)) {}

Library::Library(const std::string& file_name, std::string_view wheel) : error_(file_name + " was not found") {
  std::vector<fs::path> folders;
  if (const char* only = std::getenv("STROP_CUDA_LIBRARIES"); only != nullptr && *only != '\0') {
    std::istringstream list(only);
    for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
    error_ += " in STROP_CUDA_LIBRARIES";
  } else if ((handle_ = dlopen(file_name.c_str(), RTLD_NOW | RTLD_NOLOAD)) == nullptr) {
    folders = search_folders(wheel);
  }
  for (const fs::path& folder : folders) {
    const fs::path file = folder / file_name;
    if ((handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) != nullptr) return;
    const std::string_view why = dlerror();
    if (!why.starts_with(file.string() + ": cannot open shared object file: No such file")) error_ = why;
  }
}

std::string Library::path() const {
  link_map* map = nullptr;
  dlinfo(handle_, RTLD_DI_LINKMAP, &map);
  return map->l_name;
}

bool Library::load_neighbour(const std::string& file_name) const {
  return dlopen(fs::path(path()).replace_filename(file_name).c_str(), RTLD_NOW | RTLD_LOCAL) != nullptr;
}

void* Library::symbol(const char* name, std::string_view remedy) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) throw Unavailable(fmt::format("{} lacks {}", path(), name), std::string(remedy));
  return address;
}

Library library_for_driver(std::string_view name, const std::string& stem, std::string_view wheel, int driver_version,
                           const std::string& remedy) {
  const bool serves_newest = driver_version >= 13000;
  const Library fitting(stem + (serves_newest ? ".13" : ".12"), wheel);
  if (fitting) return fitting;
  const Library other(stem + (serves_newest ? ".12" : ".13"), wheel);
  if (!other) throw Unavailable(fmt::format("{} is missing ({})", name, fitting.error()), remedy);
  if (serves_newest) return other;
  throw Unavailable(
      fmt::format("{} is for CUDA 13, but the driver serves only {}", other.path(), cuda_version_text(driver_version)),
      remedy);
}

void add_package_folder(std::string folder) {
  const ForkSafeLock lock(folders_mutex);
  if (std::ranges::count(added_folders, fs::path(folder)) == 0) added_folders.emplace_back(std::move(folder));
}

}  // namespace strop::cuda
