#pragma once

#include "runtime/assignment.h"

namespace strop {

/// Orders nodes so that a run changes between the device, which is the first of `backends`, and the host as seldom as
/// it can. Folded nodes join the side that they stand on. With `moves_islands`, work between fallbacks that is not
/// worth its copies goes to the host.
std::vector<Assignment> arrange(std::vector<Assignment> assignments, std::span<Backend* const> backends,
                                bool moves_islands);

}  // namespace strop
