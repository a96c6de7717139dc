#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "quantize/judge.h"

namespace strop::quant {

/// One line: the error, the agreement and the metric.
std::string summarize(const Score& score);
/// An infinite error is null.
nlohmann::ordered_json to_json_value(const Score& score);

}  // namespace strop::quant
