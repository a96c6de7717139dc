#pragma once

#include <string>
#include <string_view>

namespace strop {

/// One page, which needs no other file and no network, that shows the JSON of `tune`, `bench`, `profile`, `compare` or
/// `verify`.
std::string to_html(std::string_view json);

}  // namespace strop
