#pragma once

#include "session/session.h"

namespace strop {

/// Sets of facts for `inputs` that cover `ranges`: the optimal shapes first, then the largest, and every set of shapes
/// if there are few. Axes with the same bounds move together if they have one name, or no name and one position. Fails
/// unless the ranges fit the inputs, and cover all whose shapes are free.
std::vector<std::vector<Fact>> sample_ranges(const std::vector<Port>& inputs, const std::vector<ShapeRange>& ranges);

}  // namespace strop
