#pragma once

#include "optimize/optimize.h"

namespace strop {

Census take_census(const Model& model);

}  // namespace strop
