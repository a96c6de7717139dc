#include "io/tensor_files.h"

#include <charconv>
#include <filesystem>
#include <map>

#include "io/file_kind.h"
#include "io/numpy.h"
#include "io/value_proto.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

std::vector<NamedTensor> decode_any(std::string_view bytes, ExternalFiles* external) {
  if (bytes.starts_with(kNpyMagic)) return {{"", decode_npy(bytes)}};
  if (bytes.starts_with(kZipMagic)) return decode_npz(bytes);
  const NamedTensor value = decode_value(bytes, {nullptr, external});
  return {{value.name, value.tensor.owned()}};
}

std::vector<NamedTensor> read_file(const std::string& path) {
  const SharedBytes file = map_file(path);
  ExternalFiles external(path);
  try {
    return decode_any(file.view, &external);
  } catch (const Error& error) {
    const bool is_numpy = file.view.starts_with(kNpyMagic) || file.view.starts_with(kZipMagic);
    if (is_numpy) fail("cannot read '{}': {}", path, error.what());
    fail_on_file(path, file.view, "a .npy, .npz or .pb file", error.what());
  }
}

NamedTensor read_one(const std::string& path) {
  const std::vector<NamedTensor> tensors = read_file(path);
  if (tensors.size() != 1) fail("'{}' holds {} arrays, but one is needed here", path, tensors.size());
  return tensors[0];
}

/// The files `PREFIX_N.pb` of a folder, by N.
std::map<size_t, fs::path> numbered_files(const std::string& folder, const std::string& prefix) {
  std::map<size_t, fs::path> files;
  try {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      const std::string name = file.filename();
      if (!name.starts_with(prefix + "_")) continue;
      size_t number = 0;
      const auto [end, error] = std::from_chars(&name[prefix.size() + 1], name.data() + name.size(), number);
      if (error == std::errc() && std::string_view(end) == ".pb") files[number] = file;
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot read '{}': {}", folder, error.code().message());
  }
  return files;
}

std::vector<NamedTensor> read_folder(const std::string& folder, const std::string& prefix) {
  std::vector<NamedTensor> tensors;
  for (const auto& [number, file] : numbered_files(folder, prefix)) {
    NamedTensor named = read_one(file);
    // Only its position says what a nameless tensor is for.
    if (named.name.empty() && number != tensors.size()) fail("'{}' has no {}_{}.pb", folder, prefix, tensors.size());
    tensors.push_back(std::move(named));
  }
  if (tensors.empty()) fail("'{}' has no {}_0.pb", folder, prefix);
  return tensors;
}

void write_folder(const std::string& folder, std::span<const NamedTensor> tensors, const std::string& prefix) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot write '{}': {}", folder, error.message());
  for (size_t i = 0; i < tensors.size(); ++i) {
    write_tensor(fs::path(folder) / fmt::format("{}_{}.pb", prefix, i), tensors[i].tensor, tensors[i].name);
  }
}

std::string encode_as(const fs::path& path, std::span<const NamedTensor> tensors) {
  try {
    if (path.extension() == ".npz") return encode_npz(tensors);
    if (tensors.size() != 1) fail("it can hold one tensor, not {}; name a .npz file or a folder", tensors.size());
    if (path.extension() == ".npy") return encode_npy(tensors[0].tensor);
    return encode_value(tensors[0].tensor, tensors[0].name).to_string();
  } catch (const Error& error) {
    fail("cannot write '{}': {}", path.string(), error.what());
  }
}

bool has_tensor_extension(const fs::path& path) {
  return path.extension() == ".npy" || path.extension() == ".npz" || path.extension() == ".pb";
}

}  // namespace

std::vector<NamedTensor> decode_tensors(std::string_view bytes) { return decode_any(bytes, nullptr); }

Tensor read_tensor(const std::string& path) { return read_one(path).tensor; }

std::vector<NamedTensor> read_tensors(const std::string& path, const std::string& prefix) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? read_folder(path, prefix) : read_file(path);
}

void write_tensor(const std::string& path, const Tensor& tensor, const std::string& name) {
  if (!has_tensor_extension(path)) fail("cannot write '{}': the name must end in .npy, .npz or .pb", path);
  const NamedTensor named{name, tensor};
  write_tensors(path, {&named, 1});
}

void write_tensors(const std::string& path, std::span<const NamedTensor> tensors, const std::string& prefix) {
  if (!has_tensor_extension(path)) return write_folder(path, tensors, prefix);
  write_file(path, encode_as(path, tensors));
}

}  // namespace strop
