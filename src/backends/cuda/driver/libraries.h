#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace strop::cuda {

/// Something that the GPU needs is missing, or does not fit the rest.
class Unavailable : public Error {
 public:
  Unavailable(std::string what_is_wrong, std::string what_mends_it);

  std::string fault;
  /// A command or an action. Empty if nothing would help.
  std::string remedy;
};

/// One of NVIDIA's shared libraries. It stays loaded.
class Library {
 public:
  /// Takes a copy that the process has loaded already, as PyTorch does, or else looks in NVIDIA's wheels, the toolkit
  /// and the loader's path. `STROP_CUDA_LIBRARIES`, a list of folders, takes the place of all those. `wheel` is the
  /// library's folder under `nvidia/` in the wheels for CUDA 12.
  Library(const std::string& file_name, std::string_view wheel);

  explicit operator bool() const { return handle_ != nullptr; }
  /// Why it could not be loaded.
  const std::string& error() const { return error_; }
  std::string path() const;
  /// Loads a file from the same folder, and returns whether it could.
  bool load_neighbour(const std::string& file_name) const;
  /// Throws `Unavailable`, with `remedy`, if the library lacks the function.
  template <typename Function>
  void bind(Function*& function, const char* name, std::string_view remedy) const {
    function = reinterpret_cast<Function*>(symbol(name, remedy));
  }

 private:
  void* symbol(const char* name, std::string_view remedy) const;

  void* handle_ = nullptr;
  std::string error_;
};

/// The newest of `stem.13` and `stem.12` that the driver serves. Throws `Unavailable`, which calls it `name`.
Library library_for_driver(std::string_view name, const std::string& stem, std::string_view wheel, int driver_version,
                           const std::string& remedy);

/// Adds a folder that pip installs packages into.
void add_package_folder(std::string folder);

}  // namespace strop::cuda
