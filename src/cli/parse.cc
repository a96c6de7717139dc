#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.h"
#include "base/version.h"
#include "cli/command.h"

namespace strop::cli {
namespace {

constexpr size_t kHelpColumn = 32;

void declare(CLI::App& app, const Argument& argument) {
  const auto set = [&argument](const std::string& text) {
    try {
      argument.set(text);
    } catch (const Error& error) {
      fail("{}: {}", argument.name, error.what());
    }
  };
  if (argument.kind == Argument::Kind::kFlag) {
    app.add_flag_callback(
           argument.name, [set] { set({}); }, argument.help)
        ->disable_flag_override();
    return;
  }
  CLI::Option* option = app.add_option(argument.name, CLI::callback_t(), argument.help);
  option->each(set)->type_name(argument.placeholder)->required(argument.kind == Argument::Kind::kRequired);
  if (argument.kind == Argument::Kind::kRepeated) option->take_all();
}

void declare(CLI::App& program, const Command& command) {
  CLI::App* app = program.add_subcommand(command.name(), command.summary())->allow_extras(false);
  for (const Argument& argument : command.arguments()) declare(*app, argument);
  std::string footer = "Examples:";
  for (const std::string& example : command.examples()) footer += "\n  " + example;
  app->footer(footer);
}

}  // namespace

Command* parse(std::span<const std::unique_ptr<Command>> commands, int argc, const char* const* argv) {
  CLI::App program("Simplifies ONNX models, checks that their answers are unchanged, and runs them.", "strop");
  program.set_version_flag("--version", fmt::format("strop {}", kVersion));
  // Extras are let through so that the message below can name them.
  program.require_subcommand(0, 1)->allow_extras();
  program.get_formatter()->column_width(kHelpColumn);
  program.get_formatter()->label("SUBCOMMAND", "COMMAND");
  program.group("Commands");
  program.footer(
      "'strop COMMAND --help' shows a command's options, with examples.\n"
      "Exit status: 0 done, 1 a check failed, 2 bad usage or input, 3 inconclusive.");
  for (const auto& command : commands) declare(program, *command);

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    program.exit(request);
    return nullptr;
  } catch (const CLI::ParseError& error) {
    const auto chosen = program.get_subcommands();
    fail("{} (see 'strop {}--help')", error.what(), chosen.empty() ? "" : chosen[0]->get_name() + " ");
  }

  const std::vector<std::string> extras = program.remaining();
  std::string names;
  for (const auto& command : commands) {
    if (extras.empty() && program.got_subcommand(command->name())) return command.get();
    names += (names.empty() ? "" : ", ") + command->name();
  }
  fail("{}: choose one of {} (see 'strop --help')",
       extras.empty() ? "no command was given" : fmt::format("'{}' is not a command", extras[0]), names);
}

}  // namespace strop::cli
