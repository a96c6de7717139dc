#include "cli/options.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"
#include "io/files.h"
#include "report/html.h"
#include "session/recipe.h"
#include "split/split.h"

namespace strop::cli {
namespace {

constexpr int64_t kProgressIntervalNs = 2'000'000'000;

Setter into_list(std::vector<double>& target) {
  return [&target](const std::string& text) {
    target.clear();
    for (size_t start = 0; start <= text.size();) {
      const size_t end = std::min(text.find(',', start), text.size());
      into(target.emplace_back(), std::numeric_limits<double>::lowest())(text.substr(start, end - start));
      start = end + 1;
    }
  };
}

ShapeRange parse_shape_range(const std::string& text) {
  const size_t colon = text.rfind(':');
  if (colon != std::string::npos && colon > 0 && std::count(text.begin() + colon, text.end(), '/') == 2) {
    const size_t first = text.find('/', colon), second = text.rfind('/');
    const auto shape_between = [&](size_t mark, size_t end) {
      SizeOptions sizes;
      sizes.add_shape(std::string_view(text).substr(mark + 1, end - mark - 1));
      return sizes.shapes.begin()->second;
    };
    return {text.substr(0, colon), shape_between(colon, first), shape_between(first, second),
            shape_between(second, text.size())};
  }
  fail("'{}' is not a range of shapes: write it as in ids:1x1/8x128/32x512", text);
}

}  // namespace

std::function<void(std::string_view)> progress_printer() {
  return [last = now_ns()](std::string_view activity) mutable {
    if (now_ns() - last < kProgressIntervalNs || !log_enabled(LogLevel::kWarning)) return;
    last = now_ns();
    fmt::print(stderr, "strop: {}\n", activity);
  };
}

std::vector<std::string> engine_names() { return {"strop", "onnxruntime", "openvino"}; }

void add_size_options(Command& command, SizeOptions& sizes) {
  command.repeated("--shape", "NAME:SIZES", "An input's shape, such as input:1x3x224x224",
                   [&sizes](const std::string& text) { sizes.add_shape(text); });
  command.repeated("--dim", "NAME=N", "The size of a named dimension, such as batch=8",
                   [&sizes](const std::string& text) { sizes.add_dim(text); });
}

void add_engine_options(Command& command, SessionOptions& options) {
  command.option("--device", "DEVICE", "Where to run: cpu, cuda or cuda:N [cpu]", into(options.device));
  command.suggest({"cpu", "cuda"});
  command.option("--precision", "TYPE", "What to compute in [f32]", into(options.precision));
  command.suggest({"f32", "i16", "tf32", "f16", "bf16"});
  command.option("--threads", "N", "Threads to use [every available core]", into(options.threads, 1));
}

void add_device_limits(Command& command, bool& fallback, size_t& max_device_memory) {
  command.flag("--no-fallback", "Fail if the device would leave any work to the CPU", fallback, false);
  command.option("--max-device-memory", "SIZE", "The most that a session may hold on a GPU, such as 2GB [no limit]",
                 [&max_device_memory](const std::string& text) { max_device_memory = parse_bytes(text); });
}

void add_device_options(Command& command, SessionOptions& options) {
  add_device_limits(command, options.fallback, options.max_device_memory);
  command.repeated("--shape-range", "NAME:RANGE",
                   "Shapes to prepare a GPU for: MIN/OPT/MAX, such as ids:1x1/8x128/32x512",
                   [&options](const std::string& text) { options.shape_ranges.push_back(parse_shape_range(text)); });
}

void add_input_options(Command& command, InputFiles& files) {
  command.repeated("--input", "[NAME=]FILE", "A .npy, .npz, .pb, PNG or JPEG file, or a test_data_set_N folder",
                   into(files.sources));
  add_image_options(command, files.image);
}

void add_image_options(Command& command, ImageOptions& image) {
  command.option("--image-resize", "MODE", "Fit an image to its input by stretch, crop or pad [stretch]",
                 into(image.resize));
  command.suggest({"stretch", "crop", "pad"});
  command.option("--image-scale", "X", "Pixels become (pixel * scale - mean) / std [1/255]", into(image.scale));
  command.option("--image-mean", "X,...", "One value, or one for each channel [0]", into_list(image.mean));
  command.option("--image-std", "X,...", "One value, or one for each channel [1]", into_list(image.deviation));
  command.flag("--image-bgr", "Give the model blue, green, red, in that order", image.bgr);
}

void add_model_argument(Command& command, ModelSource& model) {
  command.required("MODEL", "An ONNX file", [&model](const std::string& path) { model = model_file(path); });
}

void add_workload_options(Command& command, Workload& workload) {
  add_model_argument(command, workload.model);
  add_run_options(command, workload);
}

void add_run_options(Command& command, Workload& workload) {
  // Options are stored in the order of their declaration, so this sees the model, and the next ones override it.
  command.option("--recipe", "FILE", "Run with the precisions and threads that strop tune chose",
                 [&workload](const std::string& path) {
                   if (workload.model.read) workload.engine = with_recipe(path, workload.model.read(), workload.engine);
                 });
  add_engine_options(command, workload.engine);
  add_device_options(command, workload.engine);
  command.option("--cache", "DIR", "Keep packed weights and GPU kernels in this folder, for a faster start next time",
                 into(workload.engine.cache));
  command.flag("--no-simplify", "Run the graph as it was written", workload.engine.simplify, false);
  add_size_options(command, workload.inputs.sizes);
  command.option("--seed", "N", "The seed of generated inputs [0]", into(workload.inputs.seed));
  add_input_options(command, workload.files);
}

void add_check_options(Command& command, CheckOptions& options) {
  command.option("--tolerance", "X",
                 fmt::format("The error allowed, relative to an output's scale [{}]", options.tolerance),
                 into(options.tolerance));
  command.option("--runs", "N", fmt::format("How many sets of inputs to check with [{}]", options.runs),
                 into(options.runs, 1));
  command.option("--seed", "N", "The seed of generated inputs [0]", into(options.seed));
  add_input_options(command, options.files);
}

void add_schedule_options(Command& command, Schedule& schedule) {
  command.option("--warmup", "SECONDS", fmt::format("How long to run before measuring [{}]", schedule.warmup_seconds),
                 into(schedule.warmup_seconds));
  command.option("--seconds", "SECONDS", fmt::format("How long to measure [{}]", schedule.seconds),
                 into(schedule.seconds));
  command.option("--runs", "N", "Measure exactly this many runs instead", into(schedule.runs, 1));
}

Results::Results(Command& command, Forms forms) {
  command.option("--json", "FILE", "Write the result as JSON; - is standard output", into(json_path_));
  if (forms == kWithPage)
    command.option("--html", "FILE", "Write the result as one page that works offline", into(html_path_));
}

const std::string& Results::page_or(const std::string& path) {
  if (html_path_.empty()) html_path_ = path;
  return html_path_;
}

void Results::write(std::string_view text, std::string_view json) const {
  if (!json_path_.empty() && json_path_ != "-") write_file(json_path_, json);
  fmt::print("{}", json_path_ == "-" ? json : text);
  if (!html_path_.empty()) write_file(html_path_, to_html(json));
}

}  // namespace strop::cli
