#include "cli/options.h"

#include <fmt/os.h>

namespace strop::cli {

void add_size_options(Command& command, SizeOptions& sizes) {
  command.repeated("--shape", "NAME:SIZES", "An input's shape, such as input:1x3x224x224",
                   [&sizes](const std::string& text) { sizes.add_shape(text); });
  command.repeated("--dim", "NAME=N", "The size of a named dimension, such as batch=8",
                   [&sizes](const std::string& text) { sizes.add_dim(text); });
}

void add_engine_options(Command& command, SessionOptions& options) {
  command.option("--device", "DEVICE", "Where to run [cpu]", into(options.device));
  command.option("--precision", "TYPE", "What to compute in [f32]", into(options.precision));
  command.option("--threads", "N", "Threads to use [every available core]", into(options.threads, 1));
}

Results::Results(Command& command) {
  command.option("--json", "FILE", "Write the result as JSON; - is standard output", into(json_path_));
}

void Results::write(std::string_view text, std::string_view json) const {
  fmt::print("{}", json_path_ == "-" ? json : text);
  if (!json_path_.empty() && json_path_ != "-") fmt::output_file(json_path_).print("{}", json);
}

}  // namespace strop::cli
