#include <zip.h>

#include <memory>

#include "base/error.h"
#include "base/memory.h"
#include "io/numpy.h"

namespace strop {
namespace {

constexpr std::string_view kExtension = ".npy";

template <auto release>
struct Deleter {
  void operator()(auto* handle) const { release(handle); }
};

using Source = std::unique_ptr<zip_source_t, Deleter<zip_source_free>>;
using Archive = std::unique_ptr<zip_t, Deleter<zip_discard>>;
using Entry = std::unique_ptr<zip_file_t, Deleter<zip_fclose>>;

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr));
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open_archive(const Source& source, int flags) {
  zip_error_t error;
  zip_error_init(&error);
  Archive archive(zip_open_from_source(source.get(), flags, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive) fail("its zip archive is truncated or corrupt ({})", cause);
  zip_source_keep(source.get());  // The archive has taken a reference.
  return archive;
}

Tensor read_entry(zip_t* archive, const zip_stat_t& status) {
  const Entry entry(zip_fopen_index(archive, status.index, 0));
  if (!entry) fail("{}", zip_strerror(archive));
  check_memory(status.size, 1);
  const std::shared_ptr<std::byte> buffer = allocate(status.size);
  // The checksum is compared on the read that meets the end.
  char past_end;
  if (zip_fread(entry.get(), buffer.get(), status.size) != static_cast<zip_int64_t>(status.size) ||
      zip_fread(entry.get(), &past_end, 1) != 0) {
    fail("its data is corrupt");
  }
  return decode_npy({reinterpret_cast<const char*>(buffer.get()), status.size});
}

void add_entry(zip_t* archive, const std::string& name, std::string_view bytes) {
  constexpr time_t kFixedTime = 946'728'000;  // So that the same tensors give the same file.
  Source source = source_of(bytes);
  const zip_int64_t index =
      zip_file_add(archive, (name + std::string(kExtension)).c_str(), source.get(), ZIP_FL_ENC_GUESS);
  if (index < 0) fail("array '{}': {}", name, zip_strerror(archive));
  static_cast<void>(source.release());
  zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
  zip_file_set_mtime(archive, index, kFixedTime, 0);
}

std::string contents_of(const Source& source) {
  zip_stat_t status;
  if (zip_source_stat(source.get(), &status) != 0 || zip_source_open(source.get()) != 0) fail("the archive is lost");
  std::string bytes(status.size, '\0');
  const zip_int64_t count = zip_source_read(source.get(), bytes.data(), bytes.size());
  zip_source_close(source.get());
  if (count != std::ssize(bytes)) fail("the archive is incomplete");
  return bytes;
}

}  // namespace

std::vector<NamedTensor> decode_npz(std::string_view bytes) {
  const Source source = source_of(bytes);
  const Archive archive = open_archive(source, ZIP_RDONLY);
  std::vector<NamedTensor> tensors;
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), i, 0, &status) != 0 || status.name == nullptr) fail("entry {} is corrupt", i);
    std::string_view name = status.name;
    if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
    try {
      tensors.push_back({std::string(name), read_entry(archive.get(), status)});
    } catch (const Error& error) {
      fail("entry '{}': {}", name, error.what());
    }
  }
  return tensors;
}

void stream_npz(const std::string& path, const std::function<void(const std::string&, std::string_view)>& receive) {
  const Source source(zip_source_file_create(path.c_str(), 0, -1, nullptr));
  if (!source) fail("it cannot be opened");
  const Archive archive = open_archive(source, ZIP_RDONLY);
  std::string part(1 << 20, '\0');
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    const char* stored_name = zip_get_name(archive.get(), i, 0);
    const Entry entry(zip_fopen_index(archive.get(), i, 0));
    if (stored_name == nullptr || !entry) fail("entry {} is corrupt", i);
    std::string name = stored_name;
    if (name.ends_with(kExtension)) name.resize(name.size() - kExtension.size());
    while (const zip_int64_t count = zip_fread(entry.get(), part.data(), part.size())) {
      if (count < 0) fail("entry '{}': its data is corrupt", name);
      receive(name, {part.data(), static_cast<size_t>(count)});
    }
  }
}

std::string encode_npz(std::span<const NamedTensor> tensors) {
  if (tensors.empty()) fail("there are no tensors to write");
  std::vector<std::string> arrays;
  for (const NamedTensor& named : tensors) arrays.push_back(encode_npy(named.tensor));
  const Source source = source_of({});
  Archive archive = open_archive(source, ZIP_TRUNCATE);
  for (size_t i = 0; i < tensors.size(); ++i) {
    add_entry(archive.get(), tensors[i].name.empty() ? fmt::format("arr_{}", i) : tensors[i].name, arrays[i]);
  }
  if (zip_close(archive.get()) != 0) fail("{}", zip_strerror(archive.get()));
  static_cast<void>(archive.release());
  return contents_of(source);
}

}  // namespace strop
