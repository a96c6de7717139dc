#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"
#include "io/image.h"
#include "session/session.h"
#include "verify/inputs.h"

namespace strop::quant {

/// Inputs for a model, which are read one at a time and in any order.
struct Samples {
  size_t count = 0;
  /// A tensor without a name is for the model's only input.
  std::function<std::vector<NamedTensor>(size_t)> read;
  /// What an error calls a sample. The default is its position.
  std::function<std::string(size_t)> name;
  bool are_generated = false;

  /// The sample in the types and ranks that `ports` declare. An error names it.
  std::vector<NamedTensor> get(size_t index, const std::vector<Port>& ports) const;
  std::vector<Tensor> run(const Session& session, size_t index) const;
  [[noreturn]] void blame(size_t index, std::string_view cause) const;
};

/// A folder of `.npy`, `.npz`, `.pb` and image files, in order of their paths, or one `.npz` or `.npy` with samples
/// along the first axis of each input.
Samples open_samples(const std::string& path, const Model& model, const ImageOptions& image, const SizeOptions& sizes);
Samples generate_samples(const Model& model, const SizeOptions& sizes, uint64_t seed);

/// A `.npy` of whole numbers, or a text file with one on each line.
Ints read_labels(const std::string& path);

/// The positions of the samples that serve each purpose.
struct Split {
  std::vector<size_t> calibration;
  std::vector<size_t> search;
  /// Neither calibration nor search sees these.
  std::vector<size_t> held_out;
};

struct SplitRequest {
  bool calibrates = false;
  bool searches = false;
  /// How many of the last samples to hold out. By default a seeded choice of a quarter is.
  std::optional<size_t> held_out;
  uint64_t seed = 0;
  /// The search counts rare events, so it takes calibration's samples too.
  bool search_counts = false;
};

Split split_samples(size_t count, const SplitRequest& request);

}  // namespace strop::quant
