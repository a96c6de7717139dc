#include "cli/handover.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace strop::cli {

void hand_over_to_server_program(const std::vector<std::string>& arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("strop-serve");
  std::vector<char*> argv = {program.data()};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  execv(program.c_str(), argv.data());
  fail("cannot start {}: {}. A build has it if STROP_SERVER is on", program, std::strerror(errno));
}

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> arguments;
  std::string argument;
  std::getline(file, argument, '\0');
  while (std::getline(file, argument, '\0')) arguments.push_back(argument);
  return arguments;
}

}  // namespace strop::cli
