#pragma once

#include <string>
#include <string_view>

namespace strop {

bool is_lfs_pointer(std::string_view bytes);

/// What a file that could not be read seems to be, with advice, such as `an HTML page; ...`. Empty if it is not
/// recognised.
std::string_view guess_file_kind(std::string_view bytes);

/// Fails with a message that names `path` and says what it is in place of `expected`, or else gives `cause`.
[[noreturn]] void fail_on_file(const std::string& path, std::string_view bytes, std::string_view expected,
                               std::string_view cause);

}  // namespace strop
