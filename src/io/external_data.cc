#include "io/external_data.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "io/file_kind.h"
#include "io/raw_data.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

bool is_under(const fs::path& file, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

}  // namespace

std::string ExternalFiles::resolve(const std::string& location) const {
  if (location.empty() || location.find('\0') != std::string::npos) fail("its external data has no valid location");
  try {
    const fs::path folders[] = {fs::canonical(fs::absolute(model_path_).parent_path()),
                                fs::canonical(model_path_).parent_path()};
    for (const fs::path& folder : folders) {
      const fs::path file = fs::weakly_canonical(folder / location);
      if (!is_under(file, folders[0]) && !is_under(file, folders[1])) {
        fail("its external data '{}' lies outside the model's folder", location);
      }
      // Only a path that exists in full has had all its links resolved.
      if (fs::exists(folder / location)) return file;
    }
    fail("its external data file '{}' is missing from '{}'", location, folders[0].string());
  } catch (const fs::filesystem_error& error) {
    fail("cannot open its external data '{}': {}", location, error.code().message());
  }
}

const SharedBytes& ExternalFiles::open(const std::string& location) {
  if (const auto known = files_.find(location); known != files_.end()) return known->second;
  SharedBytes file = map_file(resolve(location));
  if (is_lfs_pointer(file.view)) fail("its external data '{}' is {}", location, guess_file_kind(file.view));
  return files_[location] = std::move(file);
}

size_t ExternalLayout::add(const Tensor& tensor) {
  const size_t size = raw_size(tensor.dtype(), tensor.size());
  // Other engines map large tensors one by one, which needs whole pages.
  const size_t offset = round_up(size_, size >= (1 << 20) ? 4096 : 64);
  entries_.push_back({offset - size_, tensor});
  size_ = offset + size;
  return offset;
}

void ExternalLayout::write_to(AtomicFile& file) const {
  for (const Entry& entry : entries_) {
    file.write(std::string(entry.padding, '\0'));
    write_raw(entry.tensor, [&](std::string_view bytes) { file.write(bytes); });
  }
}

}  // namespace strop
