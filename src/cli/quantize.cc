#include "base/log.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/trial.h"
#include "io/onnx.h"

namespace strop::cli {
namespace {

class QuantizeCommand : public Command {
 public:
  QuantizeCommand()
      : Command("quantize", "Write an INT8, 4-bit or float16 model that keeps within an accuracy budget",
                {"strop quantize model.onnx int8.onnx --data samples.npz --max-error 0.02",
                 "strop quantize resnet.onnx int8.onnx --data photos --image-resize crop --min-agreement 0.99",
                 "strop quantize model.onnx small.onnx --mode int4"}) {
    required("IN", "The model", into(in_));
    required("OUT", "Where to write the result", into(out_));
    add_trial_options(*this, options_.trial);
    quant::Scheme& scheme = options_.scheme;
    option("--mode", "MODE", "static, dynamic, int4 or f16 [static]",
           [&scheme](const std::string& text) { scheme.mode = parse_mode(text); });
    suggest({"static", "dynamic", "int4", "f16"});
    option("--form", "FORM", "Place static quantisation for: portable, strop or tensorrt [portable]",
           [&scheme](const std::string& text) { scheme.form = parse_form(text); });
    suggest({"portable", "strop", "tensorrt"});
    option("--method", "METHOD", "Choose ranges by minmax, percentile, entropy or mse [minmax]",
           [&scheme](const std::string& text) { scheme.method = parse_method(text); });
    suggest({"minmax", "percentile", "entropy", "mse"});
    option("--percentile", "P", fmt::format("The percentage of values that a range keeps [{}]", scheme.percentile),
           into(scheme.percentile));
    option("--block-size", "N", fmt::format("How many 4-bit weights share a scale [{}]", scheme.block_size),
           into(scheme.block_size));
    flag("--no-smoothing", "Do not move outliers from activations into weights", options_.smooths, false);
    flag("--no-bias-correction", "Do not cancel the mean error of rounded weights", scheme.corrects_bias, false);
    flag("--reduce-range", "7-bit weights, for other engines on processors without VNNI", scheme.reduces_range);
    flag("--sensitivity", "Measure every layer's error, with or without a budget", options_.measures_layers);
    flag("--no-verify", "Calibrate on every sample, and measure neither error nor speed", options_.verify, false);
    option("--save-calibration", "FILE", "Write the statistics, for any method and form",
           into(options_.save_calibration));
    option("--calibration", "FILE", "Take the statistics from this file", into(options_.calibration));
    flag("--external-data", "Put the weights in OUT.data [only past 2 GB]", write_.external_data);
  }

  ExitStatus run() override {
    Model model = read_model(in_);
    const QuantizeReport report = quantize(model, options_);
    if (report.failure.empty()) write_model(model, out_, write_);
    results_.write(to_text(report), to_json(report));
    for (const std::string& warning : report.warnings) log(LogLevel::kWarning, "{}", warning);
    if (report.failure.empty()) return ExitStatus::kDone;
    log(LogLevel::kError, "the budget is not met, so nothing was written: {}", report.failure);
    return ExitStatus::kCheckFailed;
  }

 private:
  std::string in_;
  std::string out_;
  QuantizeOptions options_;
  WriteOptions write_;
  Results results_{*this};
};

}  // namespace

std::unique_ptr<Command> quantize_command() { return std::make_unique<QuantizeCommand>(); }

}  // namespace strop::cli
