#pragma once

#include <string>
#include <vector>

namespace strop::cli {

/// Replaces this process with `strop-serve`, which lies beside the program and has all the network code.
[[noreturn]] void hand_over_to_server_program(const std::vector<std::string>& arguments);

/// What this process was started with, after the program's name.
std::vector<std::string> own_arguments();

}  // namespace strop::cli
