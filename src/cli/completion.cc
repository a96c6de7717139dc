// The scripts only pass the line to `strop completion --line`, so they know nothing that could go stale.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cli/commands.h"

namespace strop::cli {
namespace {

constexpr std::string_view kBash = R"sh(_strop() {
  local kind word
  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r word _; do COMPREPLY+=("$word"); done
  } < <(command strop completion --line "${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
  case $kind in
    files) ((${#COMPREPLY[@]})) || compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}
complete -F _strop strop
)sh";

constexpr std::string_view kZsh = R"sh(#compdef strop
_strop() {
  local -a lines found
  local line
  lines=("${(@f)$(command strop completion --line "${(j: :)words[1,CURRENT-1]} $PREFIX" 2>/dev/null)}")
  for line in "${(@)lines[2,-1]}"; do found+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}"); done
  compset -P '*='
  _describe strop "found" && return
  case $lines[1] in
    files) _files ;;
    folders) _files -/ ;;
    *) return 1 ;;
  esac
}
if [[ $funcstack[1] == _strop ]]; then _strop "$@"; else compdef _strop strop; fi
)sh";

constexpr std::string_view kFish = R"sh(function __strop_complete
    set -l lines (command strop completion --line (commandline -cp | string collect) 2>/dev/null)
    set -l token (commandline -ct | string collect)
    set -l before (string replace -r '[^=]*$' '' -- "$token")
    set -l after (string replace -r '.*=' '' -- "$token")
    set -l found $lines[2..]
    switch "$lines[1]"
        case files
            set -q found[1]; or set found (__fish_complete_path "$after")
        case folders
            set found (__fish_complete_directories "$after")
    end
    string join \n -- "$before"$found
end
complete -c strop -f -a '(__strop_complete)'
)sh";

constexpr std::pair<std::string_view, std::string_view> kScripts[] = {{"bash", kBash}, {"zsh", kZsh}, {"fish", kFish}};

/// Splits as a shell does. The last word is the one being typed, and may be empty.
std::vector<std::string> words_of(std::string_view line) {
  std::vector<std::string> words(1);
  char quote = 0;
  bool in_word = false;
  for (size_t i = 0; i < line.size(); ++i) {
    const char c = line[i];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      if (std::exchange(in_word, false)) words.emplace_back();
      continue;
    }
    in_word = true;
    if (c == '\\' && quote != '\'') {
      if (++i < line.size()) words.back() += line[i];
    } else if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '\'' || c == '"')) {
      quote = c;
    } else {
      words.back() += c;
    }
  }
  return words;
}

bool is_option(const Argument& argument) { return argument.name.starts_with('-'); }

/// Such as `-o` and `--output`.
std::vector<std::string> spellings_of(const Argument& option) {
  const size_t comma = option.name.find(',');
  if (comma == std::string::npos) return {option.name};
  return {option.name.substr(0, comma), option.name.substr(comma + 1)};
}

const Argument* find_option(const Command& command, std::string_view word) {
  for (const Argument& argument : command.arguments()) {
    if (is_option(argument) && std::ranges::count(spellings_of(argument), word) > 0) return &argument;
  }
  return nullptr;
}

/// The option that waits for its value after `words`, or else the next positional argument, if there is one.
const Argument* next_argument(const Command& command, std::span<const std::string> words) {
  const Argument* waiting = nullptr;
  size_t positionals = 0;
  for (const std::string& word : words) {
    if (std::exchange(waiting, nullptr) != nullptr) continue;
    if (!word.starts_with('-')) ++positionals;
    const Argument* option = find_option(command, word);
    if (option != nullptr && option->kind != Argument::Kind::kFlag) waiting = option;
  }
  if (waiting != nullptr) return waiting;
  for (const Argument& argument : command.arguments()) {
    if (!is_option(argument) && positionals-- == 0) return &argument;
  }
  return nullptr;
}

/// What a script gets: `files`, `folders` or `words`, and then a line for each word, with a tab and its meaning. The
/// words replace what follows the last `=`. Files are for when no word fits.
class Offer {
 public:
  explicit Offer(std::string_view typed) : typed_(typed.substr(typed.rfind('=') + 1)) {}

  void add(std::string_view word, std::string_view meaning = {}) {
    if (word.starts_with(typed_)) lines_ += fmt::format("{}\t{}\n", word, meaning);
  }

  void add_values(const Argument& argument) {
    if (argument.suggestions) {
      for (const std::string& value : argument.suggestions()) add(value);
    }
    const std::string& what = is_option(argument) ? argument.placeholder : argument.name;
    const bool is_path = what.ends_with("FILE") || what == "PATH" || what == "TARGET";
    if (is_path || (!is_option(argument) && !argument.suggestions)) kind_ = "files";
    if (what == "DIR" || what == "FOLDER") kind_ = "folders";
  }

  void add_options(const Command& command) {
    for (const Argument& argument : command.arguments()) {
      if (!is_option(argument)) continue;
      for (const std::string& spelling : spellings_of(argument)) add(spelling, argument.help);
    }
    add("--help", "Show the options, with examples");
  }

  std::string str() const { return fmt::format("{}\n{}", kind_, lines_); }

 private:
  std::string_view typed_;
  std::string_view kind_ = "words";
  std::string lines_;
};

std::string complete(const Commands& commands, std::string_view line) {
  std::vector<std::string> words = words_of(line);
  // Such as `sudo` or `STROP_LOG=debug` may come first.
  const auto is_program = [](std::string_view word) { return word.substr(word.rfind('/') + 1) == "strop"; };
  if (const auto program = std::ranges::find_if(words, is_program); program != words.end())
    words.erase(words.begin(), program);
  const std::string& typed = words.back();
  Offer offer(typed);
  if (words.size() == 2) {
    for (const auto& command : commands) offer.add(command->name(), command->summary());
    if (typed.starts_with('-')) {
      offer.add("--help", "List the commands");
      offer.add("--version", "Print the version");
    }
  }
  if (words.size() <= 2) return offer.str();

  const auto chosen = std::ranges::find(commands, words[1], &Command::name);
  if (chosen == commands.end()) return offer.str();
  const Argument* next = next_argument(**chosen, std::span(words).subspan(2, words.size() - 3));
  if (next != nullptr && (is_option(*next) || !typed.starts_with('-'))) {
    offer.add_values(*next);
  } else if (const size_t equals = typed.find('='); equals == std::string::npos) {
    offer.add_options(**chosen);
  } else if (const Argument* option = find_option(**chosen, typed.substr(0, equals))) {
    offer.add_values(*option);
  }
  return offer.str();
}

class CompletionCommand : public Command {
 public:
  explicit CompletionCommand(const Commands& commands)
      : Command("completion", "Print the script that completes commands, options and values in a shell",
                {"strop completion bash > ~/.local/share/bash-completion/completions/strop",
                 "strop completion zsh > ~/.zfunc/_strop",
                 "strop completion fish > ~/.config/fish/completions/strop.fish"}),
        commands_(commands) {
    option("SHELL", "", "bash, zsh or fish", [this](const std::string& name) {
      const auto* found = std::ranges::find_if(kScripts, [&](const auto& entry) { return entry.first == name; });
      if (found == std::end(kScripts)) fail("expected bash, zsh or fish, but got '{}'", name);
      script_ = found->second;
    });
    suggest({"bash", "zsh", "fish"});
    option("--line", "TEXT", "Print what could end this command line, as the scripts ask", into(line_));
  }

  ExitStatus run() override {
    if (script_.empty() && line_.empty()) fail("SHELL is required (see 'strop completion --help')");
    fmt::print("{}", line_.empty() ? std::string(script_) : complete(commands_, line_));
    return ExitStatus::kDone;
  }

 private:
  const Commands& commands_;
  std::string_view script_;
  std::string line_;
};

}  // namespace

std::unique_ptr<Command> completion_command(const Commands& commands) {
  return std::make_unique<CompletionCommand>(commands);
}

}  // namespace strop::cli
