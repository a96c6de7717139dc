#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/model.h"

namespace strop {

/// The sizes that the user asked for.
struct SizeOptions {
  /// By input name. An empty name stands for the model's only input.
  std::map<std::string, Shape> shapes;
  /// By dimension name.
  std::map<std::string, int64_t> dims;

  /// Takes `input:1x3x224x224`, with commas too, split at the last colon.
  void add_shape(std::string_view text);
  /// Takes `batch=8`.
  void add_dim(std::string_view text);
  bool empty() const { return shapes.empty() && dims.empty(); }
};

/// How large to make the dimensions that nobody fixed.
enum class SizeClass {
  /// What the model is likely to see: batch 1, images of 224, sequences of 128. For measuring.
  kTypical,
  /// As little work as still exercises the model, with batch 1. For checking.
  kSmall,
  /// Small too, with batch 2, and with sizes that differ from those of `kSmall` and from each other where they can.
  kSmallUneven,
};

struct InputRequest {
  SizeOptions sizes;
  /// The user's own tensors. Their shapes fix dimensions as `sizes` does.
  std::vector<NamedTensor> given;
  SizeClass size_class = SizeClass::kTypical;
  uint64_t seed = 0;
  /// If set, it gives each generated number from its row-major position, whether or not the model can take it.
  std::function<double(int64_t)> fill;
  /// If set, this runs the model on each proposal and throws `Error` to have other sizes tried. It finds the limits
  /// that inference cannot see, such as those inside a branch. If it refuses them all, its first error is thrown.
  std::function<void(std::span<const Tensor>)> trial;
};

struct AssumedSize {
  /// The dimension's name, or else the input's and the axis, as in `image[2]`.
  std::string name;
  int64_t size = 0;

  bool operator==(const AssumedSize&) const = default;
};

struct Inputs {
  /// One for each of the model's inputs, in order, as `Session::run` takes them. An empty one stands for the default.
  std::vector<Tensor> tensors;
  /// The free dimensions that the request left open, with the sizes that they were given.
  std::vector<AssumedSize> assumed;
  /// The inputs that were made up.
  std::vector<std::string> generated;
};

/// Completes the user's inputs with seeded ones that are valid for the model: sizes that its shapes allow, indices in
/// range, masks of 0 and 1. The model need not be inferred. Fails on a name that it lacks or a shape that it forbids.
Inputs make_inputs(const Model& model, const InputRequest& request);

/// Writes `sizes` into the declarations of the model's inputs and outputs. Dimensions that they do not reach stay free.
/// With `overwrite`, a shape may replace sizes that were already fixed. The model must be inferred again.
void fix_input_shapes(Model& model, const SizeOptions& sizes, bool overwrite = false);

/// The position of the input `name`, where an empty name stands for the only one without a default. Fails, listing the
/// inputs, if there is none.
size_t find_input(const Graph& graph, std::string_view name);

/// Such as `batch=1, sequence=128`.
std::string describe(const std::vector<AssumedSize>& assumed);

}  // namespace strop
