#pragma once

#include <vector>

#include "graph/graph.h"

namespace strop {

/// For a GridSample with a constant grid: the position that it reads for each one that it writes, along each spatial
/// axis. Empty unless it only copies pixels, and picks them along each axis regardless of the others and of the batch.
/// Throws `Unknown` if the size of the image is not known.
std::vector<Ints> picked_pixels(const Node& grid_sample);

}  // namespace strop
