#include "tune/tune.h"

#include <algorithm>

#include "arrays.h"
#include "binding.h"
#include "device_options.h"
#include "io/onnx.h"

namespace strop::python {
namespace {

using namespace nb::literals;

std::optional<double> to_limit(nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(nb::cast<double>(value));
}

std::string path_or_empty(nb::handle path) { return path.is_none() ? "" : to_path(path); }

/// `samples[i]` maps names to arrays. It must outlive the result.
quant::Samples to_samples(nb::handle samples, const std::vector<Port>& ports) {
  const auto read = [samples, ports](size_t index) {
    const nb::gil_scoped_acquire gil;
    Lenders lenders;
    std::vector<NamedTensor> tensors;
    for (const auto [key, value] : nb::cast<nb::dict>(samples[nb::int_(index)])) {
      const std::string name = from_str(key);
      const auto port = std::ranges::find(ports, name, &Port::name);
      tensors.push_back({name, from_python(value, port != ports.end() ? *port : Port{name}, lenders).clone()});
    }
    return tensors;
  };
  return {.count = nb::len(samples), .read = read};
}

quant::Metric to_metric(nb::handle function) {
  return [function](std::span<const std::vector<NamedTensor>> outputs, std::span<const size_t> indices) {
    const nb::gil_scoped_acquire gil;
    nb::list all, positions;
    for (const std::vector<NamedTensor>& sample : outputs) {
      nb::dict named;
      for (const auto& [name, tensor] : sample) named[to_str(name)] = to_python(tensor.clone());
      all.append(named);
    }
    for (const size_t index : indices) positions.append(index);
    return static_cast<double>(nb::float_(function(all, positions)));
  };
}

/// `settings` must outlive the trial.
void fill(Trial& trial, const nb::dict& settings, const Model& model) {
  trial.data = path_or_empty(settings["data"]);
  if (!settings["samples"].is_none()) trial.samples = to_samples(settings["samples"], model.graph->input_ports);
  trial.image = {.resize = from_str(settings["image_resize"]),
                 .scale = nb::cast<double>(settings["image_scale"]),
                 .mean = {},
                 .deviation = {},
                 .bgr = nb::cast<bool>(settings["image_bgr"])};
  for (const nb::handle value : settings["image_mean"]) trial.image.mean.push_back(nb::cast<double>(value));
  for (const nb::handle value : settings["image_std"]) trial.image.deviation.push_back(nb::cast<double>(value));
  trial.sizes = to_sizes(settings["shapes"], settings["dims"]);
  trial.budget = {to_limit(settings["max_error"]), to_limit(settings["min_agreement"]), to_limit(settings["max_drop"])};
  if (const nb::object labels = settings["labels"]; nb::isinstance<nb::list>(labels)) {
    for (const nb::handle label : labels) trial.budget.labels.push_back(nb::cast<int64_t>(label));
  } else if (!labels.is_none()) {
    trial.budget.labels = quant::read_labels(to_path(labels));
  }
  if (!settings["metric"].is_none()) trial.budget.metric = to_metric(settings["metric"]);
  if (!settings["holdout"].is_none()) trial.held_out = nb::cast<size_t>(settings["holdout"]);
  trial.seed = nb::cast<uint64_t>(settings["seed"]);
  for (const nb::handle name : settings["exclude"]) trial.excluded.push_back(from_str(name));
  trial.threads = to_threads(settings["threads"]);
  trial.time_limit = to_limit(settings["time_limit"]).value_or(trial.time_limit);
  if (const nb::handle progress = settings["progress"]; !progress.is_none()) {
    trial.progress = [progress](std::string_view activity) {
      const nb::gil_scoped_acquire gil;
      progress(to_str(activity));
    };
  }
}

/// Returns the report as JSON and as text, and the model's bytes if it has no file to go to.
nb::tuple quantize_model(nb::handle source, nb::handle output, const nb::dict& settings) {
  const auto flag = [&](const char* name) { return nb::cast<bool>(settings[name]); };
  QuantizeOptions options{.scheme = {.mode = parse_mode(from_str(settings["mode"])),
                                     .form = parse_form(from_str(settings["form"])),
                                     .method = parse_method(from_str(settings["method"])),
                                     .percentile = nb::cast<double>(settings["percentile"]),
                                     .corrects_bias = flag("bias_correction"),
                                     .reduces_range = flag("reduce_range"),
                                     .block_size = nb::cast<int>(settings["block_size"])},
                          .smooths = flag("smoothing"),
                          .measures_layers = flag("sensitivity"),
                          .verify = flag("verify"),
                          .calibration = path_or_empty(settings["calibration"]),
                          .save_calibration = path_or_empty(settings["save_calibration"])};
  const WriteOptions write{.external_data = flag("external_data")};
  const std::string path = path_or_empty(output);
  Model model = model_reader(source)();
  fill(options.trial, settings, model);
  QuantizeReport report;
  std::string bytes;
  run_interruptibly([&] {
    report = quantize(model, options);
    if (!report.failure.empty()) return;
    if (!path.empty()) return write_model(model, path, write);
    bytes = serialize_model(model);
  });
  return nb::make_tuple(to_str(to_json(report)), to_str(to_text(report)), nb::bytes(bytes.data(), bytes.size()));
}

nb::tuple tune_model(nb::handle model, nb::handle output, const nb::dict& settings) {
  const ModelSource source = to_source(model);
  TuneOptions options{.device = from_str(settings["device"]),
                      .fallback = nb::cast<bool>(settings["fallback"]),
                      .output = path_or_empty(output),
                      .compares = nb::cast<bool>(settings["compare"])};
  options.max_device_memory = to_device_memory_limit(settings["max_device_memory"]);
  fill(options.trial, settings, source.read());
  TuneReport report;
  run_interruptibly([&] { report = tune(source, options); });
  return nb::make_tuple(to_str(to_json(report)), to_str(to_text(report)));
}

}  // namespace

void bind_tune(nb::module_& module) {
  module.def("quantize", quantize_model, "model"_a, "output"_a.none(), "settings"_a);
  module.def("tune", tune_model, "model"_a, "output"_a.none(), "settings"_a);
}

}  // namespace strop::python
