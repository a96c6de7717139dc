#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "verify/verify.h"

namespace strop {

/// A table for each run, the notes, and the verdict.
std::string to_text(const Verification& verification);
/// One sentence: the verdict, and the output that came closest to its tolerance or passed it furthest.
std::string summarize(const Verification& verification);

/// The fields that `to_json` writes, for a report that holds a verification.
nlohmann::ordered_json to_json_value(const Verification& verification);
std::string to_json(const Verification& verification);

}  // namespace strop
