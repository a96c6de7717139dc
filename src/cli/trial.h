#pragma once

#include "cli/command.h"
#include "quantize/quantize.h"

namespace strop::cli {

/// The data, the budget, `--exclude`, `--threads` and `--time-limit`, which `quantize` and `tune` share.
void add_trial_options(Command& command, Trial& trial);

}  // namespace strop::cli
