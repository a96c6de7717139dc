#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "targets/target.h"

namespace strop::cli {

/// `--target`. `purpose` starts its help.
void add_target_option(Command& command, std::optional<Target>& target, const std::string& purpose);

}  // namespace strop::cli
