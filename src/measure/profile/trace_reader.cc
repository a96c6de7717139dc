// Summarises a Chrome trace in ONNX Runtime's layout.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/cancel.h"
#include "base/error.h"
#include "measure/profile/parts.h"
#include "measure/profile/scanner.h"

namespace strop {
namespace {

constexpr std::string_view kKernelSuffix = "_kernel_time";

double to_number(std::string_view text) {
  double number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !(std::abs(number) < 1e18)) fail("'{}' is not a number", text.substr(0, 40));
  return number;
}

/// Its texts are views of the file.
struct Event {
  std::string_view category, name, thread, op, provider, kernel, inputs, outputs;
  double start = 0;
  double duration = 0;
  double bytes = 0;
};

void read_arguments(JsonScanner& json, Event& event) {
  while (json.next('}')) {
    const std::string_view key = json.key(), value = json.value();
    if (key == "op_name") event.op = value;
    if (key == "provider") event.provider = value;
    if (key == "kernel") event.kernel = value;
    if (key == "input_type_shape") event.inputs = value;
    if (key == "output_type_shape") event.outputs = value;
    if (key == "activation_size" || key == "parameter_size" || key == "output_size") event.bytes += to_number(value);
  }
}

Event read_event(JsonScanner& json) {
  Event event;
  json.expect('{');
  while (json.next('}')) {
    const std::string_view key = json.key();
    if (key == "args" && json.accept('{')) {
      read_arguments(json, event);
      continue;
    }
    const std::string_view value = json.value();
    if (key == "cat") event.category = value;
    if (key == "name") event.name = value;
    if (key == "tid") event.thread = value;
    if (key == "ts") event.start = to_number(value);
    if (key == "dur") event.duration = std::max(0.0, to_number(value));
  }
  return event;
}

/// Takes a list such as `[{"float":[2,3]}]`.
std::vector<NodeInput> read_operands(std::string_view text) {
  std::vector<NodeInput> operands;
  if (!text.starts_with('[')) return operands;
  JsonScanner json(text);
  for (json.expect('['); json.next(']');) {
    for (json.expect('{'); json.next('}');) {
      NodeInput& operand = operands.emplace_back(NodeInput{dtype_in_trace(json.key())});
      for (json.expect('['); json.next(']');) operand.shape.push_back(static_cast<int64_t>(to_number(json.value())));
    }
  }
  return operands;
}

/// Rows by name and operator type.
class Rows {
 public:
  size_t index_of(const Event& event) {
    const auto [entry, is_new] = indices_.try_emplace({event.name, event.op}, nodes.size());
    if (!is_new) return entry->second;
    NodeProfile& node =
        nodes.emplace_back(NodeProfile{.name = unescape_json(event.name),
                                       .op = unescape_json(event.op),
                                       .kernel = unescape_json(event.kernel.empty() ? event.provider : event.kernel),
                                       .inputs = read_operands(event.inputs)});
    if (const std::vector<NodeInput> outputs = read_operands(event.outputs); !outputs.empty()) {
      node.output_dtype = outputs[0].dtype;
      node.output_shape = outputs[0].shape;
    }
    return entry->second;
  }

  std::vector<NodeProfile> means(size_t runs) && {
    std::erase_if(nodes, [](const NodeProfile& node) { return node.usage.calls == 0; });
    for (NodeProfile& node : nodes) node.usage = node.usage / static_cast<double>(runs);
    return std::move(nodes);
  }

  std::vector<NodeProfile> nodes;

 private:
  std::map<std::pair<std::string_view, std::string_view>, size_t> indices_;
};

/// Relies on the events being in the order of their ends: a run comes after its nodes, and a `Loop` after its body.
class Summary {
 public:
  void add(Event event) {
    if (event.category == "Node" && event.name.ends_with(kKernelSuffix)) {
      event.name.remove_suffix(kKernelSuffix.size());
      pending_.push_back({nodes_.index_of(event), own_duration(event) * 1e-6, event.bytes});
    } else if (event.category == "Kernel") {
      const size_t index = device_kernels_.index_of(event);
      device_kernels_.nodes[index].usage += {.calls = 1, .seconds = event.duration * 1e-6};
    } else if (event.category == "Session" && event.name == "model_run") {
      end_run(event.duration * 1e-6);
    } else if (event.category == "Session" && event.name == "scopes_dropped") {
      is_cut_short_ = true;
    }
  }

  ProfileReport finish() && {
    ProfileReport report{.engine = "trace"};
    if (runs_ == 0) {
      for (const Call& call : pending_) report.run_seconds += call.seconds;
      end_run(report.run_seconds);
      report.notes.emplace_back("The trace marks no runs, so all of it counts as one.");
    }
    if (is_cut_short_) report.notes.emplace_back("The recorder was full, and dropped the later scopes.");
    if (!pending_.empty()) report.notes.emplace_back("The trace ends in the middle of a run, which is left out.");
    if (runs_ > 1) report.notes.emplace_back("The trace's first run is left out, as a warm-up.");
    report.runs = std::max<size_t>(runs_ - 1, 1);
    report.run_seconds = run_seconds_ / static_cast<double>(report.runs);
    report.nodes = std::move(nodes_).means(report.runs);
    report.device_kernels = std::move(device_kernels_).means(runs_);
    if (report.nodes.empty()) fail("it has no event in the category 'Node' whose name ends in '{}'", kKernelSuffix);
    return report;
  }

 private:
  struct Call {
    size_t node;
    double seconds;
    double bytes;
  };
  struct Span {
    double start;
    double duration;
  };

  /// Without the nodes that ran inside it.
  double own_duration(const Event& event) {
    std::vector<Span>& earlier = spans_[event.thread];
    double own = event.duration;
    for (; !earlier.empty() && earlier.back().start >= event.start; earlier.pop_back()) own -= earlier.back().duration;
    earlier.push_back({event.start, event.duration});
    return std::max(own, 0.0);
  }

  void end_run(double seconds) {
    if (++runs_ == 2) {
      for (NodeProfile& node : nodes_.nodes) node.usage = {};
      run_seconds_ = 0;
    }
    for (const Call& call : pending_) {
      nodes_.nodes[call.node].usage += {.calls = 1, .seconds = call.seconds, .cost = {.bytes = call.bytes}};
    }
    run_seconds_ += seconds;
    pending_.clear();
    spans_.clear();
  }

  Rows nodes_;
  Rows device_kernels_;
  /// Of the run that has not ended yet.
  std::vector<Call> pending_;
  std::map<std::string_view, std::vector<Span>> spans_;
  size_t runs_ = 0;
  double run_seconds_ = 0;
  bool is_cut_short_ = false;
};

/// The events are a bare array, or the member `traceEvents`.
bool find_events(JsonScanner& json) {
  if (!json.accept('{')) return true;
  for (; json.next('}'); json.value()) {
    if (json.key() == "traceEvents") return true;
  }
  return false;
}

}  // namespace

std::string_view trace_name_of(DType dtype) {
  return dtype == DType::kF32 ? "float" : dtype == DType::kF64 ? "double" : name_of(dtype);
}

DType dtype_in_trace(std::string_view name) {
  for (int number = 1; number <= static_cast<int>(DType::kMap); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (name == name_of(dtype) || name == trace_name_of(dtype)) return dtype;
  }
  return DType::kUndefined;
}

std::optional<ProfileReport> read_trace(std::string_view text) {
  JsonScanner json(text);
  if (!find_events(json)) return std::nullopt;
  Summary summary;
  json.expect('[');
  for (size_t count = 0; json.next(']'); ++count) {
    if (count % 4096 == 0) check_cancelled();
    summary.add(read_event(json));
  }
  return std::move(summary).finish();
}

}  // namespace strop
