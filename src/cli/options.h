#pragma once

#include <string>
#include <string_view>

#include "cli/command.h"
#include "session/session.h"
#include "verify/inputs.h"

namespace strop::cli {

// The options that several commands share, so that each has one spelling.

/// `--shape` and `--dim`.
void add_size_options(Command& command, SizeOptions& sizes);
/// `--device`, `--precision` and `--threads`.
void add_engine_options(Command& command, SessionOptions& options);

/// Where a command's result goes: as text to standard output, and as JSON to the file that `--json` names.
class Results {
 public:
  /// Adds `--json`.
  explicit Results(Command& command);
  /// With `--json -`, the JSON takes the place of the text.
  void write(std::string_view text, std::string_view json) const;

 private:
  std::string json_path_;
};

}  // namespace strop::cli
