#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <new>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "engines/engine.h"
#include "plugins/plugins.h"

namespace strop::cli {
namespace {

void find_worker_programs() {
  std::error_code ignored;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  worker_programs().strop[0] = program;
  // In a virtual environment, the other engines are installed beside this program.
  const std::filesystem::path folder = program.parent_path();
  if (exists(folder.parent_path() / "pyvenv.cfg", ignored)) worker_programs().python = folder / "python3";
}

ExitStatus run_program(int argc, const char* const* argv) {
  find_worker_programs();
  const std::unique_ptr<Command> commands[] = {
      tune_command(),  optimize_command(), quantize_command(), verify_command(),  run_command(),     inspect_command(),
      split_command(), targets_command(),  bench_command(),    profile_command(), compare_command(), worker_command(),
  };
  for (const auto& each : commands)
    each->repeated("--plugin", "FILE", "A shared library with back ends or custom operators", load_plugin);
  Command* command = parse(commands, argc, argv);
  const ExitStatus status = command != nullptr ? command->run() : ExitStatus::kDone;
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
  return status;
}

int report_failure(std::string_view message) {
  fmt::print(stderr, "strop: error: {}\n", printable_lines(message));
  return static_cast<int>(ExitStatus::kBadInput);
}

}  // namespace
}  // namespace strop::cli

int main(int argc, char** argv) {
  try {
    return static_cast<int>(strop::cli::run_program(argc, argv));
  } catch (const std::bad_alloc&) {
    return strop::cli::report_failure("out of memory");
  } catch (const std::exception& error) {
    return strop::cli::report_failure(error.what());
  }
}
