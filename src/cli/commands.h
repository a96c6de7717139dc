#pragma once

#include <memory>

#include "cli/command.h"

namespace strop::cli {

// Each is defined in the file of its name.

}  // namespace strop::cli
