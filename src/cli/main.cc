#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <new>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/entry/entry.h"
#include "engines/engine.h"
#include "plugins/plugins.h"

namespace strop::cli {
namespace {

void find_worker_programs() {
  std::error_code ignored;
  worker_programs().strop[0] = std::filesystem::read_symlink("/proc/self/exe", ignored);
}

ExitStatus run_program(int argc, const char* const* argv) {
  find_worker_programs();
  Commands commands;
  for (const auto make : {tune_command, optimize_command, quantize_command, verify_command, run_command,
                          inspect_command, split_command, targets_command, bench_command, profile_command,
                          compare_command, serve_command, worker_command, doctor_command})
    commands.push_back(make());
  for (const auto& each : commands)
    each->repeated("--plugin", "FILE", "A shared library with back ends or custom operators", load_plugin);
  commands.push_back(completion_command(commands));
  bool is_dry_run = false;
  for (const auto& each : commands) each->flag("--dry-run", "Check the arguments, and do nothing else", is_dry_run);

  Command* command = parse(commands, argc, argv);
  const ExitStatus status = command != nullptr && !is_dry_run ? command->run() : ExitStatus::kDone;
  if (std::fflush(stdout) != 0) fail("cannot write to standard output: {}", std::strerror(errno));
  return status;
}

int report_failure(std::string_view message) {
  fmt::print(stderr, "strop: error: {}\n", printable_lines(message));
  return static_cast<int>(ExitStatus::kBadInput);
}

}  // namespace
}  // namespace strop::cli

int strop_program_main(int argc, char** argv) {
  try {
    return static_cast<int>(strop::cli::run_program(argc, argv));
  } catch (const std::bad_alloc&) {
    return strop::cli::report_failure("out of memory");
  } catch (const std::exception& error) {
    return strop::cli::report_failure(error.what());
  }
}
