#include "split/split.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/target_option.h"

namespace strop::cli {
namespace {

class SplitCommand : public Command {
 public:
  SplitCommand()
      : Command("split", "Cut a model into pieces that 'strop run' runs in order",
                {"strop split model.onnx pieces --at features", "strop split model.onnx pieces --memory-limit 200MB",
                 "strop split model.onnx pieces --target rk3588 --dim batch=1"}) {
    add_model_argument(*this, model_);
    required("FOLDER", "Where to write the pieces: a new folder, an empty one, or that of an earlier split",
             into(folder_));
    repeated("--at", "NAME[,NAME...]", "End a piece at these tensors", into(options_.at));
    option("--memory-limit", "SIZE", "What running one piece may take, such as 200MB or 1.5GiB",
           [this](const std::string& text) { options_.memory_limit = parse_bytes(text); });
    add_target_option(*this, options_.target, "Part what this target accelerates from the rest");
    add_size_options(*this, options_.sizes);
  }

  ExitStatus run() override {
    const SplitReport report = split(model_.read(), folder_, options_);
    for (const std::string& warning : report.warnings) log(LogLevel::kWarning, "{}", warning);
    results_.write(to_text(report), to_json(report));
    return ExitStatus::kDone;
  }

 private:
  ModelSource model_;
  std::string folder_;
  SplitOptions options_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> split_command() { return std::make_unique<SplitCommand>(); }

}  // namespace strop::cli
