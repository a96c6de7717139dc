#include "serve/repository.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/text.h"

namespace strop::serve {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> list_folders(const fs::path& parent) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code ignored;
    std::string name = entry->path().filename();
    if (!name.starts_with('.') && name != "lost+found" && entry->is_directory(ignored))
      names.push_back(std::move(name));
  }
  if (error) fail("cannot list '{}': {}", parent.string(), error.message());
  std::ranges::sort(names);
  return names;
}

}  // namespace

int64_t parse_version(std::string_view text) {
  int64_t version = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), version);
  return error == std::errc() && end == text.data() + text.size() && text[0] != '0' && version > 0 ? version : 0;
}

std::vector<std::string> list_models(const ServerOptions& options) {
  if (fs::is_directory(options.path)) return list_folders(options.path);
  if (!fs::exists(options.path)) fail("'{}' does not exist", options.path);
  return {fs::path(options.path).stem()};
}

std::vector<ModelFile> find_versions(const ServerOptions& options, const std::string& name) {
  if (!std::ranges::binary_search(list_models(options), name))
    refuse(Status::kNotFound, "the repository has no model '{:.200}'", name);
  if (printable(name) != name) fail("a model's name must be printable text in UTF-8");
  if (!fs::is_directory(options.path)) return {{.name = name, .path = options.path, .recipe = options.recipe}};

  const fs::path folder = fs::path(options.path) / name;
  const fs::path config_path = folder / "config.pbtxt";
  const ModelConfig config =
      fs::exists(fs::symlink_status(config_path)) ? read_config(config_path, name) : ModelConfig();
  std::vector<int64_t> versions = config.versions;
  if (versions.empty()) {
    for (const std::string& entry : list_folders(folder)) {
      if (const int64_t version = parse_version(entry); version > 0) versions.push_back(version);
    }
    std::ranges::sort(versions, std::greater());
    versions.resize(std::min(versions.size(), config.latest_versions));
  }
  if (versions.empty()) fail("'{}' has no version: a repository holds NAME/1/{}", folder.string(), config.file_name);

  std::vector<ModelFile> files;
  for (const int64_t version : versions) {
    fs::path path = folder / std::to_string(version) / config.file_name;
    const fs::path recipe = fs::path(path).replace_extension(".recipe.json");
    // Triton keeps a model with external data in a folder of the file's name.
    if (fs::is_directory(path)) path /= "model.onnx";
    files.push_back({name, version, path, fs::exists(recipe) ? recipe.string() : "", config});
  }
  return files;
}

}  // namespace strop::serve
