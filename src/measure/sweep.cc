#include "measure/sweep.h"

#include <algorithm>
#include <charconv>

#include "base/log.h"

namespace strop {
namespace {

bool sweeps_streams(const Sweep& sweep) { return sweep.parameter == "streams" || sweep.parameter == "concurrency"; }

Dims declared_shape(const Port& port) { return port.declared.shape.value_or(Dims()); }

bool has_dimension(const std::vector<Port>& ports, std::string_view name) {
  return !name.empty() && std::ranges::any_of(ports, [&](const Port& port) {
    return std::ranges::count(declared_shape(port), name, &Dim::name) > 0;
  });
}

/// The dimension that `parameter` stands for. Unless one is called so, the batch is the first free leading axis, whose
/// name may be empty.
std::string dimension_for(const std::vector<Port>& ports, const std::string& parameter) {
  if (has_dimension(ports, parameter)) return parameter;
  if (parameter != "batch") {
    fail("cannot sweep '{}': use batch, threads, streams, or the name of one of the model's dimensions", parameter);
  }
  for (const Port& port : ports) {
    const Dims shape = declared_shape(port);
    if (!shape.empty() && !shape[0].is_constant()) return std::string(shape[0].name());
  }
  fail("cannot sweep the batch size: no input of the model has a free first axis");
}

void resize(Subject& subject, const std::string& parameter, int size) {
  const Model model = subject.workload.model.read();
  const std::vector<Port>& ports = model.graph->input_ports;
  const std::string dimension = dimension_for(ports, parameter);
  SizeOptions& sizes = subject.workload.inputs.sizes;
  if (!dimension.empty()) sizes.dims[dimension] = size;
  for (const InputUsed& input : subject.feed.setup.inputs) {
    const Dims declared = declared_shape(ports[find_input(*model.graph, input.name)]);
    Shape shape = input.shape;
    for (size_t axis = 0; axis < std::min(declared.size(), shape.size()); ++axis) {
      const Dim& dim = declared[axis];
      if (!dim.is_constant() && dim.name() == dimension && (axis == 0 || !dimension.empty())) shape[axis] = size;
    }
    if (shape == input.shape) continue;
    if (!input.generated) fail("cannot sweep {}: the data given for '{}' fixes it", parameter, input.name);
    if (sizes.shapes.erase("") > 0 || sizes.shapes.contains(input.name) || dimension.empty()) {
      sizes.shapes[input.name] = shape;
    }
  }
  subject.feed = make_feed(subject.workload);
}

Subject vary(Subject subject, const Sweep& sweep, int value) {
  if (sweep.parameter == "threads") {
    if (subject.endpoint) fail("cannot sweep threads: they are the server's own setting");
    subject.workload.engine.threads = subject.feed.setup.threads = value;
  } else if (!sweeps_streams(sweep)) {
    resize(subject, sweep.parameter, value);
  }
  return subject;
}

}  // namespace

Sweep Sweep::parse(std::string_view text) {
  const size_t equals = text.rfind('=');
  const auto refuse = [&] { fail("expected a sweep such as batch=1,2,4, but got '{}'", text); };
  if (equals == std::string_view::npos) refuse();
  Sweep sweep{std::string(text.substr(0, equals))};
  const char* const end = text.data() + text.size();
  for (const char* separator = text.data() + equals; separator != end;) {
    const auto [stop, error] = std::from_chars(separator + 1, end, sweep.values.emplace_back());
    if (error != std::errc() || (stop != end && *stop != ',')) refuse();
    separator = stop;
  }
  return sweep;
}

void check_sweep(const Subject& subject, const Sweep& sweep) {
  if (sweep.values.empty() || std::ranges::min(sweep.values) < 1) {
    fail("the sweep of {} needs values of 1 or more", sweep.parameter);
  }
  for (const int value : sweep.values) vary(subject, sweep, value);
}

SweepResult run_sweep(const Subject& subject, int streams, const Sweep& sweep, const Schedule& schedule) {
  SweepResult result{sweep.parameter};
  for (const int value : sweep.values) {
    log(LogLevel::kInfo, "measuring {}={}", sweep.parameter, value);
    const std::vector<Stream> callers = vary(subject, sweep, value).streams(sweeps_streams(sweep) ? value : streams);
    warm_up(callers, schedule.warmup_seconds);
    Point& point = result.points.emplace_back(Point{value, measure_throughput(callers, schedule)});
    if (sweep.parameter == "batch") point.items_per_second = value * point.throughput.runs_per_second;
  }
  return result;
}

}  // namespace strop
