#include "optimize/optimize.h"

#include "arrays.h"
#include "binding.h"
#include "device_options.h"
#include "inputs.h"
#include "io/onnx.h"
#include "ops/operator.h"
#include "split/split.h"
#include "targets/lowering.h"
#include "verify/report.h"

namespace strop::python {
namespace {

using namespace nb::literals;

std::vector<std::string> to_names(nb::handle names) {
  if (PyUnicode_Check(names.ptr())) return {from_str(names)};
  std::vector<std::string> list;
  for (const nb::handle name : names) list.push_back(from_str(name));
  return list;
}

std::function<double(int64_t)> to_fill(std::string_view name) {
  if (name == "zeros") return [](int64_t) { return 0.0; };
  if (name == "ones") return [](int64_t) { return 1.0; };
  if (name == "arange") return [](int64_t i) { return static_cast<double>(i); };
  if (name != "random") fail("the fill must be random, zeros, ones or arange, not '{}'", name);
  return nullptr;
}

/// A model, how to check it, and the Python objects that they view.
class BoundCheck {
 public:
  BoundCheck(nb::handle model, nb::handle inputs, nb::handle shapes, nb::handle dims, double tolerance, int runs,
             uint64_t seed, const char* fill, nb::handle threads)
      : lenders_{nb::borrow(model)},
        read_(model_reader(model)),
        check_{.sizes = to_sizes(shapes, dims),
               .fill = to_fill(fill),
               .tolerance = tolerance,
               .runs = runs,
               .seed = seed,
               .threads = to_threads(threads)} {
    add_inputs(inputs, read_, check_.inputs, check_.files, lenders_);
  }

  nb::str verify(nb::handle candidate, const char* device, const char* precision, nb::handle name, bool fallback,
                 nb::handle max_device_memory, nb::handle shape_ranges) const {
    const EngineChoice choice = EngineChoice::parse(from_str(name));
    const bool is_alone = candidate.is_none();
    const std::function<Model()> read_candidate = is_alone ? read_ : model_reader(candidate);
    const SessionOptions engine{.device = device,
                                .precision = precision,
                                .simplify = is_alone,
                                .fallback = fallback,
                                .max_device_memory = to_device_memory_limit(max_device_memory),
                                .shape_ranges = to_shape_ranges(shape_ranges)};
    std::string json;
    run_interruptibly([&] { json = to_json(strop::verify(read_(), read_candidate(), check_, engine, choice)); });
    return to_str(json);
  }

  /// Returns the report as JSON and as text, and the model's bytes if it has no file to go to.
  nb::tuple optimize(nb::handle output, const nb::dict& settings) const {
    const OptimizeOptions options = to_options(settings);
    const WriteOptions write{.external_data = nb::cast<bool>(settings["external_data"])};
    const std::optional<std::string> path = output.is_none() ? std::nullopt : std::optional(to_path(output));
    OptimizeReport report;
    std::string bytes;
    run_interruptibly([&] {
      Model model = read_();
      report = strop::optimize(model, options);
      if (report.failed()) return;
      if (path) return write_model(model, *path, write);
      bytes = serialize_model(model);
    });
    return nb::make_tuple(to_str(to_json(report)), to_str(to_text(report)), nb::bytes(bytes.data(), bytes.size()));
  }

 private:
  OptimizeOptions to_options(const nb::dict& settings) const {
    OptimizeOptions options{
        .sizes = to_sizes(settings["shapes"], settings["dims"]),
        .inputs = to_names(settings["inputs"]),
        .outputs = to_names(settings["outputs"]),
        .drop_outputs = to_names(settings["drop_outputs"]),
        .freeze_defaults = nb::cast<bool>(settings["freeze_defaults"]),
        .opset = nb::cast<int>(settings["opset"]),
        .simplify = {.level = parse_level(from_str(settings["level"])), .skip = to_names(settings["skip"])},
        .keep_weights = nb::cast<bool>(settings["keep_weights"]),
        .verify = nb::cast<bool>(settings["verify"]),
        .check = check_};
    if (const nb::object bytes = settings["size_threshold"]; !bytes.is_none()) {
      options.simplify.growth_budget = nb::cast<size_t>(bytes);
    }
    if (const nb::object dtype = settings["dtype"]; !dtype.is_none()) {
      options.float_type = parse_float_type(from_str(dtype));
    }
    if (const nb::object target = settings["target"]; !target.is_none()) options.target = load_target(to_path(target));
    if (const nb::object engine = settings["engine"]; !engine.is_none()) {
      options.engine = EngineChoice::parse(from_str(engine));
    }
    return options;
  }

  Lenders lenders_;
  std::function<Model()> read_;
  CheckOptions check_;
};

nb::list rules(bool for_targets) {
  nb::list list;
  for (const RuleInfo& rule : for_targets ? list_lowering_rules() : list_rules()) {
    list.append(nb::make_tuple(to_str(rule.name), to_str(name_of(rule.level)), to_str(rule.description)));
  }
  return list;
}

nb::tuple split_model(nb::handle model, nb::handle folder, nb::handle at, nb::handle memory_limit, nb::handle target,
                      nb::handle shapes, nb::handle dims) {
  SplitOptions options{.at = to_names(at), .sizes = to_sizes(shapes, dims)};
  if (!memory_limit.is_none()) options.memory_limit = parse_bytes(from_str(memory_limit));
  if (!target.is_none()) options.target = load_target(to_path(target));
  const std::function<Model()> read = model_reader(model);
  const std::string path = to_path(folder);
  SplitReport report;
  run_interruptibly([&] { report = split(read(), path, options); });
  return nb::make_tuple(to_str(to_json(report)), to_str(to_text(report)));
}

nb::dict targets() {
  nb::dict texts;
  for (const auto& [name, text] : shipped_targets()) texts[to_str(name)] = to_str(text);
  return texts;
}

}  // namespace

void bind_optimize(nb::module_& module) {
  using nb::handle;
  nb::class_<BoundCheck>(module, "Check")
      .def(nb::init<handle, handle, handle, handle, double, int, uint64_t, const char*, handle>(), "model"_a,
           "inputs"_a.none(), "shapes"_a.none(), "dims"_a.none(), "tolerance"_a, "runs"_a, "seed"_a, "fill"_a,
           "threads"_a.none())
      .def("verify", &BoundCheck::verify, "candidate"_a.none(), "device"_a, "precision"_a, "engine"_a = "strop",
           "fallback"_a = true, "max_device_memory"_a = nb::none(), "shape_ranges"_a = nb::none())
      .def("optimize", &BoundCheck::optimize, "output"_a.none(), "settings"_a);
  module.def("rules", rules, "for_targets"_a = false);
  module.def("split", split_model, "model"_a, "folder"_a, "at"_a, "memory_limit"_a.none(), "target"_a.none(),
             "shapes"_a.none(), "dims"_a.none());
  module.def("targets", targets);
  module.attr("NEWEST_OPSET") = kNewestOpset;
}

}  // namespace strop::python
