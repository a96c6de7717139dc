#pragma once

#include <string>

#include "measure/workload.h"

namespace strop {

/// Such as `12.5%`.
std::string percent(double share);
/// Such as `8.18 G`, and empty for 0.
std::string rate(double per_second);

}  // namespace strop
