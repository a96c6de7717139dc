#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/tensor.h"
#include "io/files.h"

namespace strop {

/// Opens the files that a model keeps its weights in, each once.
class ExternalFiles {
 public:
  explicit ExternalFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  /// Fails unless `location`, with every link resolved, is under the model's folder or under the folder of the file
  /// that the model itself resolves to. The second is how a Hugging Face cache is laid out.
  const SharedBytes& open(const std::string& location);
  /// The path of the file that `open` maps.
  std::string resolve(const std::string& location) const;
  /// By location.
  const std::unordered_map<std::string, SharedBytes>& opened() const { return files_; }

 private:
  std::string model_path_;
  std::unordered_map<std::string, SharedBytes> files_;
};

struct Model;
/// As `read_model(path)`, for a caller that wants to know which files hold the weights.
Model read_model(const std::string& path, ExternalFiles& external);

/// Lays out the data file of a model that is being written.
class ExternalLayout {
 public:
  explicit ExternalLayout(std::string location) : location_(std::move(location)) {}

  const std::string& location() const { return location_; }
  bool empty() const { return entries_.empty(); }
  /// Returns the tensor's offset.
  size_t add(const Tensor& tensor);
  void write_to(AtomicFile& file) const;

 private:
  struct Entry {
    size_t padding;
    Tensor tensor;
  };

  std::string location_;
  std::vector<Entry> entries_;
  size_t size_ = 0;
};

}  // namespace strop
