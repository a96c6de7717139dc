#include "serve/client/command.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "cli/bench.h"
#include "serve/client/endpoint.h"

namespace strop::serve {

int run_bench_command(int argc, const char* const* argv) {
  std::signal(SIGPIPE, SIG_IGN);  // OpenSSL writes to sockets as to files.
  const std::unique_ptr<cli::Command> commands[] = {cli::bench_command_with(open_endpoint)};
  cli::Command* command = cli::parse(commands, argc, argv);
  const cli::ExitStatus status = command != nullptr ? command->run() : cli::ExitStatus::kDone;
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
  return static_cast<int>(status);
}

}  // namespace strop::serve
