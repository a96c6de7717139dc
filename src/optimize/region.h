#pragma once

#include "rewrite/simplify.h"
#include "verify/verify.h"

namespace strop {

/// Checks one rewrite by itself, on inputs that are made up to agree with their facts. It is inconclusive where the old
/// nodes cannot be run alone.
Verification check_region(const Application& application, const CheckOptions& options);

}  // namespace strop
