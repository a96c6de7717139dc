#pragma once

#include <memory>

#include "cli/command.h"

namespace strop::cli {

// Each is defined in the file of its name.
std::unique_ptr<Command> tune_command();
std::unique_ptr<Command> optimize_command();
std::unique_ptr<Command> quantize_command();
std::unique_ptr<Command> verify_command();
std::unique_ptr<Command> run_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> split_command();
std::unique_ptr<Command> targets_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> profile_command();
std::unique_ptr<Command> compare_command();
std::unique_ptr<Command> serve_command();
std::unique_ptr<Command> worker_command();
std::unique_ptr<Command> doctor_command();
/// It completes `commands`, which may grow until it runs.
std::unique_ptr<Command> completion_command(const Commands& commands);

}  // namespace strop::cli
