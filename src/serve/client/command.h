#pragma once

namespace strop::serve {

/// Runs `strop bench`, whose whole command line this is, with the network client. Returns the exit status.
int run_bench_command(int argc, const char* const* argv);

}  // namespace strop::serve
