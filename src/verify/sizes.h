#pragma once

#include <functional>
#include <initializer_list>
#include <optional>

#include "verify/inputs.h"

namespace strop {

using DimValues = std::map<std::string, int64_t>;

/// What the user's options and tensors settle.
struct FixedSizes {
  /// By input position.
  std::vector<std::optional<Shape>> shapes;
  DimValues dims;
};

/// Fails on a name that `graph` lacks, and unless `overwrite` is set, on a shape that its declarations forbid.
FixedSizes resolve_sizes(const Graph& graph, const SizeOptions& options, std::span<const NamedTensor> given,
                         bool overwrite = false);

bool has_input_dim(const Graph& graph, std::string_view name);

/// Sees the graph inferred for one choice of sizes, and returns whether that choice will do.
using SizeJudge = std::function<bool(const std::vector<AssumedSize>&)>;

/// Gives the inputs of `graph` static shapes and infers it, until `accept` agrees. The first guess comes from the names
/// and positions of the free dimensions, and is changed for as long as inference gets further. `accept` is called at
/// least once. Returns whether it agreed.
bool search_sizes(Graph& graph, const FixedSizes& fixed, SizeClass size_class, const SizeJudge& accept);

/// Whether `name` holds one of `words`, in either case.
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);

}  // namespace strop
