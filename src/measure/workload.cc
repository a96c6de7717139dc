#include "measure/workload.h"

#include <algorithm>

#include "base/cancel.h"
#include "io/onnx.h"
#include "measure/latency.h"
#include "session/recipe.h"
#include "split/pieces.h"

namespace strop {
namespace {

// Bounds the memory that samples take.
constexpr size_t kMaxTimedRuns = 10'000'000;

Setup setup_of(const Workload& workload, const Session& session, const Inputs& inputs) {
  Setup setup{.model = workload.model.name,
              .device = workload.engine.device,
              .precision = describe_precisions(workload.engine),
              .threads = session.threads(),
              .instruction_set = cpu_instruction_set(),
              .assumed = inputs.assumed,
              .seed = workload.inputs.seed};
  for (size_t i = 0; i < inputs.tensors.size(); ++i) {
    const Tensor& tensor = inputs.tensors[i];
    const std::string& name = session.inputs()[i].name;
    if (tensor)
      setup.inputs.push_back({name, tensor.dtype(), tensor.shape(), std::ranges::count(inputs.generated, name) > 0});
  }
  return setup;
}

}  // namespace

double seconds_since(int64_t start_ns) { return static_cast<double>(now_ns() - start_ns) * 1e-9; }

ModelSource model_file(const std::string& path) {
  if (is_split(path)) return {path, [path] { return join(read_pieces(path)); }};
  return {path, [path] { return read_model(path); }, path};
}

double LoadedWorkload::time_run(Trace* trace) const {
  check_cancelled();
  const int64_t start = now_ns();
  session.run(inputs, trace);
  return seconds_since(start);
}

LoadedWorkload load(const Workload& workload) {
  const int64_t read_start = now_ns();
  Model model = workload.model.read();
  const double read_seconds = seconds_since(read_start);

  InputRequest request = workload.inputs;
  std::vector<std::string> images = read_input_files(model, workload.files, request);
  Inputs inputs = make_inputs(model, request);

  const int64_t build_start = now_ns();
  Session session(std::move(model), workload.engine);
  const double load_seconds = read_seconds + seconds_since(build_start);

  Setup setup = setup_of(workload, session, inputs);
  setup.images = std::move(images);
  return {std::move(session), std::move(inputs.tensors), std::move(setup), load_seconds};
}

void Schedule::check() const {
  if (!(warmup_seconds >= 0 && seconds >= 0 && runs >= 0)) {
    fail("the warm-up, the seconds and the number of runs cannot be negative");
  }
}

size_t follow(const Schedule& schedule, const LoadedWorkload& loaded, const std::function<double()>& measure) {
  schedule.check();
  size_t warmup_runs = 0;
  for (double spent = 0; spent < schedule.warmup_seconds; ++warmup_runs) spent += loaded.time_run();

  const size_t fewest = schedule.runs > 0 ? schedule.runs : samples_needed(50);
  const size_t most = schedule.runs > 0 ? schedule.runs : kMaxTimedRuns;
  double spent = 0;
  for (size_t run = 0; run < fewest || (run < most && spent < schedule.seconds); ++run) spent += measure();
  return warmup_runs;
}

}  // namespace strop
