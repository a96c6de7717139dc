#pragma once

#include <string>
#include <vector>

#include "session/session.h"

namespace strop {

/// Models that together compute what one did. Tensors pass from each to later ones by name.
struct Pieces {
  std::vector<Model> models;
  /// The original's, in its order.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  /// What a piece's weights, mapped and packed, and all tensors and arenas may take at once. 0 is no limit.
  size_t memory_limit = 0;
};

/// The file that lists a folder's pieces. It holds the report of `strop split`.
inline constexpr std::string_view kManifestName = "split.json";

/// Whether `path` is a folder that `strop split` made.
bool is_split(const std::string& path);
/// The paths of the pieces' files, in order.
std::vector<std::string> piece_files(const std::string& folder);
/// The weights stay in their files until they are used.
Pieces read_pieces(const std::string& folder);
/// The pieces as one model again.
Model join(const Pieces& pieces);

/// Loads, runs and frees one piece at a time, and returns the tensors `wanted`. Each of those is an output of a piece.
/// While it runs, the memory limit holds for the whole process, on top of what that has already allocated.
std::vector<NamedTensor> run_pieces(const Pieces& pieces, std::vector<NamedTensor> inputs,
                                    const std::vector<std::string>& wanted, const SessionOptions& options);

}  // namespace strop
