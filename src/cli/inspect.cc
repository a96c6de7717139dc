#include "measure/inspect.h"

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/target_option.h"
#include "measure/device_report.h"

namespace strop::cli {
namespace {

class InspectCommand : public Command {
 public:
  InspectCommand()
      : Command("inspect", "Show a model's interface, operators, FLOPs and weights",
                {"strop inspect model.onnx", "strop inspect model.onnx --dim batch=8 --json -",
                 "strop inspect model.onnx --target rk3588"}) {
    add_model_argument(*this, model_);
    add_size_options(*this, sizes_);
    add_target_option(*this, target_, "Also show what this target rejects, or leaves to the host");
    option("--device", "DEVICE", "Also show what runs on cuda or a plug-in's device, and why the rest does not",
           into(device_));
    suggest({"cuda"});
  }

  ExitStatus run() override {
    const InspectReport report = inspect(model_, sizes_, target_);
    std::string text = to_text(report), json = to_json(report);
    if (!device_.empty()) {
      const DeviceReport placement = place_on_device(model_, sizes_, {.device = device_});
      text += to_text(placement);
      json = with_placement(json, placement);
    }
    results_.write(text, json);
    return report.placement && !report.placement->is_accepted() ? ExitStatus::kCheckFailed : ExitStatus::kDone;
  }

 private:
  ModelSource model_;
  SizeOptions sizes_;
  std::optional<Target> target_;
  std::string device_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace strop::cli
