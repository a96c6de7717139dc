#include "arrays.h"
#include "binding.h"
#include "blackbox/black_box.h"
#include "blackbox/worker_check.h"
#include "device_options.h"
#include "inputs.h"
#include "io/files.h"
#include "measure/bench.h"
#include "measure/compare.h"
#include "measure/device_report.h"
#include "measure/inspect.h"
#include "measure/profile.h"
#include "measure/run.h"
#include "session/recipe.h"

namespace strop::python {
namespace {

using namespace nb::literals;

BenchOptions to_bench_options(nb::dict settings) {
  BenchOptions options{.schedule = {nb::cast<double>(settings["warmup"]), nb::cast<double>(settings["seconds"]),
                                    nb::cast<int>(settings["runs"])},
                       .engine = EngineChoice::parse(from_str(settings["engine"])),
                       .streams = nb::cast<int>(settings["streams"]),
                       .calibrate = nb::cast<bool>(settings["calibrate"]),
                       .max_regression_percent = nb::cast<double>(settings["max_regression"])};
  for (const nb::handle sweep : settings["sweeps"]) options.sweeps.push_back(Sweep::parse(from_str(sweep)));
  for (const nb::handle rate : settings["rates"]) options.rates.push_back(nb::cast<double>(rate));
  if (const nb::object bound = settings["p99_bound"]; !bound.is_none()) {
    options.p99_bound_seconds = nb::cast<double>(bound);
  }
  if (const nb::object saved = settings["saved"]; !saved.is_none()) {
    options.baseline = {.model = {.name = "(report)"}, .saved = from_str(saved)};
  } else if (const nb::object model = settings["baseline"]; !model.is_none()) {
    options.baseline = PyBytes_Check(model.ptr()) ? GateBaseline{to_source(model)} : baseline_file(to_path(model));
  }
  return options;
}

/// A `Workload`, and the Python objects that it views.
class BoundWorkload {
 public:
  BoundWorkload(nb::handle model, nb::handle inputs, nb::handle shapes, nb::handle dims, uint64_t seed,
                const char* device, const char* precision, nb::handle threads, bool simplify, nb::handle cache,
                nb::handle recipe, bool fallback, nb::handle max_device_memory, nb::handle shape_ranges)
      : workload_{.model = to_source(model),
                  .engine = {.threads = to_threads(threads),
                             .device = device,
                             .precision = precision,
                             .simplify = simplify,
                             .cache = cache.is_none() ? "" : to_path(cache),
                             .fallback = fallback},
                  .inputs = {.sizes = to_sizes(shapes, dims), .seed = seed}} {
    workload_.engine.max_device_memory = to_device_memory_limit(max_device_memory);
    workload_.engine.shape_ranges = to_shape_ranges(shape_ranges);
    if (!recipe.is_none()) workload_.engine = with_recipe(to_path(recipe), workload_.model.read(), workload_.engine);
    add_inputs(inputs, workload_.model.read, workload_.inputs.given, workload_.files, lenders_);
  }

  nb::str compare(const Schedule& schedule, const CompareOptions& options) const {
    std::string json;
    run_interruptibly([&] { json = to_json(strop::compare(workload_, schedule, options)); });
    return to_str(json);
  }

  nb::dict run(const nb::list& tensors) const {
    std::vector<std::string> names;
    for (const nb::handle name : tensors) names.push_back(from_str(name));
    RunReport report;
    run_interruptibly([&] { report = strop::run(workload_, names); });
    nb::dict outputs;
    for (NamedTensor& output : report.outputs) outputs[to_str(output.name)] = to_python(std::move(output.tensor));
    return outputs;
  }

  /// The report's JSON, CSV, Markdown and JUnit XML. The last two are empty without a baseline.
  nb::tuple bench(nb::dict settings) const {
    const BenchOptions options = to_bench_options(settings);
    BenchReport report;
    run_interruptibly([&] { report = strop::bench(workload_, options); });
    return nb::make_tuple(to_str(to_json(report)), to_str(to_csv(report)), to_str(to_markdown(report)),
                          to_str(to_junit(report)));
  }

  nb::str profile(double warmup, double seconds, int runs, nb::handle engine, nb::handle baseline, bool overhead,
                  nb::handle trace, bool black_box, double budget, int compiles) const {
    ProfileOptions options{.engine = EngineChoice::parse(from_str(engine)), .measure_overhead = overhead};
    if (!baseline.is_none()) options.baseline = to_source(baseline);
    run_interruptibly([&] { black_box = black_box || !has_profiler(options.engine); });
    if (black_box) {
      check_black_box_options(options, !trace.is_none());
      std::string json;
      run_interruptibly([&] { json = to_json(profile_black_box(workload_, options.engine, {budget, compiles})); });
      return to_str(json);
    }
    ProfileReport report;
    run_interruptibly([&] { report = strop::profile(workload_, {warmup, seconds, runs}, options); });
    if (!trace.is_none()) write_file(to_path(trace), to_chrome_trace(report));
    return to_str(to_json(report));
  }

 private:
  Lenders lenders_;
  Workload workload_;
};

nb::str compare_engines(const BoundWorkload& workload, const nb::list& engines, const char* aim, nb::handle max_error,
                        double timeout, double warmup, double seconds, int runs) {
  CompareOptions options{.aim = parse_aim(aim), .timeout_seconds = timeout};
  for (const nb::handle engine : engines) options.engines.push_back(EngineChoice::parse(from_str(engine)));
  if (!max_error.is_none()) options.max_error = nb::cast<double>(max_error);
  return workload.compare({.warmup_seconds = warmup, .seconds = seconds, .runs = runs}, options);
}

nb::str inspect_model(nb::handle model, nb::handle shapes, nb::handle dims, nb::handle target, nb::handle device) {
  const std::optional<Target> described = target.is_none() ? std::nullopt : std::optional(load_target(to_path(target)));
  const ModelSource source = to_source(model);
  const SizeOptions sizes = to_sizes(shapes, dims);
  std::string json;
  run_interruptibly([&] { json = to_json(inspect(source, sizes, described)); });
  if (!device.is_none()) {
    const SessionOptions options{.device = from_str(device)};
    run_interruptibly([&] { json = with_placement(json, place_on_device(source, sizes, options)); });
  }
  return to_str(json);
}

nb::str check_engine(nb::handle engine, nb::handle model, const char* device, const char* precision, nb::handle threads,
                     double tolerance, double timeout) {
  EngineChoice choice = EngineChoice::parse(from_str(engine));
  choice.timeout_seconds = timeout;
  const WorkerCheckOptions options{model.is_none() ? ModelSource() : to_source(model),
                                   {.threads = to_threads(threads), .device = device, .precision = precision},
                                   tolerance};
  std::string json;
  run_interruptibly([&] { json = to_json(check_worker(choice, options)); });
  return to_str(json);
}

}  // namespace

void bind_measure(nb::module_& module) {
  using nb::handle;
  nb::class_<BoundWorkload>(module, "Workload")
      .def(nb::init<handle, handle, handle, handle, uint64_t, const char*, const char*, handle, bool, handle, handle,
                    bool, handle, handle>(),
           "model"_a, "inputs"_a.none(), "shapes"_a = nb::none(), "dims"_a = nb::none(), "seed"_a = 0,
           "device"_a = "cpu", "precision"_a = "f32", "threads"_a = nb::none(), "simplify"_a = true,
           "cache"_a = nb::none(), "recipe"_a = nb::none(), "fallback"_a = true, "max_device_memory"_a = nb::none(),
           "shape_ranges"_a = nb::none())
      .def("run", &BoundWorkload::run)
      .def("bench", &BoundWorkload::bench)
      .def("profile", &BoundWorkload::profile, "warmup"_a, "seconds"_a, "runs"_a, "engine"_a, "baseline"_a.none(),
           "overhead"_a, "trace"_a.none(), "black_box"_a, "budget"_a, "compiles"_a);
  module.def("inspect", inspect_model, "model"_a, "shapes"_a.none(), "dims"_a.none(), "target"_a.none(),
             "device"_a.none());
  module.def("compare", compare_engines, "workload"_a, "engines"_a, "aim"_a, "max_error"_a.none(), "timeout"_a,
             "warmup"_a, "seconds"_a, "runs"_a);
  module.def("check_worker", check_engine, "engine"_a, "model"_a.none(), "device"_a, "precision"_a, "threads"_a.none(),
             "tolerance"_a, "timeout"_a);
  module.def("peak_flops", measure_peak_flops, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace strop::python
