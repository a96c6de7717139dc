#include "base/error.h"
#include "cli/commands.h"
#include "cli/target_option.h"

namespace strop::cli {
namespace {

std::vector<std::string> target_names() {
  std::vector<std::string> names;
  for (const ShippedTarget& target : shipped_targets()) names.emplace_back(target.name);
  return names;
}

class TargetsCommand : public Command {
 public:
  TargetsCommand()
      : Command("targets", "List the targets that Strop ships, or print the file of one",
                {"strop targets", "strop targets rk3588 > board.target"}) {
    option("NAME", "", "The target to print", into(name_));
    suggest_from(target_names);
  }

  ExitStatus run() override {
    if (!name_.empty()) {
      fmt::print("{}", shipped_target_text(name_));
      return ExitStatus::kDone;
    }
    for (const auto& [name, text] : shipped_targets()) {
      const Target target = parse_target(text, {});
      fmt::print("{}\n", name);
      for (const std::string& source : target.sources) fmt::print("  Source: {}\n", source);
      for (const std::string& note : target.notes) fmt::print("  Note: {}\n", note);
    }
    return ExitStatus::kDone;
  }

 private:
  std::string name_;
};

}  // namespace

void add_target_option(Command& command, std::optional<Target>& target, const std::string& purpose) {
  command.option("--target", "TARGET", purpose + ": a file, or a name from 'strop targets'",
                 [&target](const std::string& text) { target = load_target(text); });
  command.suggest_from(target_names);
}

std::unique_ptr<Command> targets_command() { return std::make_unique<TargetsCommand>(); }

}  // namespace strop::cli
