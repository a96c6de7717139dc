#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace strop::cli {

enum class ExitStatus { kDone = 0, kCheckFailed = 1, kBadInput = 2, kInconclusive = 3 };

/// Receives the text of one argument, and fails if it is not acceptable.
using Setter = std::function<void(const std::string&)>;

Setter into(std::string& target);
Setter into(std::vector<std::string>& target);
/// These take a number that is at least `minimum`.
Setter into(int& target, int minimum = 0);
Setter into(uint64_t& target, uint64_t minimum = 0);
Setter into(double& target, double minimum = 0);

struct Argument {
  enum class Kind { kRequired, kOptional, kRepeated, kFlag };

  Kind kind;
  /// Such as `--threads` or `-o,--output`. A name without a dash, such as `MODEL`, is positional.
  std::string name;
  /// What stands for the value in the help, such as `N`.
  std::string placeholder;
  std::string help;
  Setter set;
  /// The values that a shell offers. It may be null. File names follow from the placeholder.
  std::function<std::vector<std::string>()> suggestions;
};

/// One command of the program. Its constructor declares the arguments, which are stored before `run` is called.
///
/// This keeps CLI11, which is slow to compile, to `parse.cc`.
class Command {
 public:
  Command(std::string name, std::string summary, std::vector<std::string> examples);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command();

  virtual ExitStatus run() = 0;

  void required(std::string name, std::string help, Setter set);
  /// An option, or a positional argument that may be left out.
  void option(std::string name, std::string placeholder, std::string help, Setter set);
  void repeated(std::string name, std::string placeholder, std::string help, Setter set);
  /// Stores `value` if the flag is given.
  void flag(std::string name, std::string help, bool& target, bool value = true);
  /// Has a shell offer these values for the argument that was declared last.
  void suggest(std::vector<std::string> values);
  /// The same for values that take time to list.
  void suggest_from(std::function<std::vector<std::string>()> list);

  const std::string& name() const { return name_; }
  const std::string& summary() const { return summary_; }
  const std::vector<std::string>& examples() const { return examples_; }
  const std::vector<Argument>& arguments() const { return arguments_; }

 private:
  std::string name_;
  std::string summary_;
  std::vector<std::string> examples_;
  std::vector<Argument> arguments_;
};

using Commands = std::vector<std::unique_ptr<Command>>;

/// Stores the arguments of the command that was asked for and returns it, or prints the help or the version and
/// returns null. Fails on bad usage.
Command* parse(std::span<const std::unique_ptr<Command>> commands, int argc, const char* const* argv);

}  // namespace strop::cli
