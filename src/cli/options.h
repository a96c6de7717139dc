#pragma once

#include <string>
#include <string_view>

#include "cli/command.h"
#include "measure/workload.h"
#include "verify/verify.h"

namespace strop::cli {

/// Prints what is being done to standard error, now and then. Quick work prints nothing.
std::function<void(std::string_view)> progress_printer();

/// The engines that `--engine` takes by their name alone.
std::vector<std::string> engine_names();

// The options that several commands share, so that each has one spelling.

/// `--shape` and `--dim`.
void add_size_options(Command& command, SizeOptions& sizes);
/// `--device`, `--precision` and `--threads`.
void add_engine_options(Command& command, SessionOptions& options);
/// `--no-fallback` and `--max-device-memory`.
void add_device_limits(Command& command, bool& fallback, size_t& max_device_memory);
/// Those two, and `--shape-range`.
void add_device_options(Command& command, SessionOptions& options);
/// `--input`, and how images are read.
void add_input_options(Command& command, InputFiles& files);
void add_image_options(Command& command, ImageOptions& image);
void add_model_argument(Command& command, ModelSource& model);
/// All of the above, `--no-simplify` and `--seed`.
void add_workload_options(Command& command, Workload& workload);
/// The same without the model, which must have been declared before.
void add_run_options(Command& command, Workload& workload);
/// `--input`, `--tolerance`, `--runs` and `--seed`.
void add_check_options(Command& command, CheckOptions& options);
/// `--warmup`, `--seconds` and `--runs`.
void add_schedule_options(Command& command, Schedule& schedule);

/// Where a command's result goes: as text to standard output, and as JSON to the file that `--json` names.
class Results {
 public:
  enum Forms { kPlain, kWithPage };

  /// Adds `--json`, and with `kWithPage` also `--html`.
  explicit Results(Command& command, Forms forms = kPlain);
  /// With `--json -`, the JSON takes the place of the text.
  void write(std::string_view text, std::string_view json) const;
  /// Has the page written to `path` unless `--html` names a file, and returns where it goes.
  const std::string& page_or(const std::string& path);
  bool wants_json() const { return !json_path_.empty(); }

 private:
  std::string json_path_;
  std::string html_path_;
};

}  // namespace strop::cli
