#include "serve/statistics.h"

#include <algorithm>

namespace strop::serve {
namespace {

void add(Duration& total, Clock::duration time) {
  ++total.count;
  total.ns += std::chrono::nanoseconds(time).count();
}

void add(ComputeStatistics& total, const RunTimes& times) {
  add(total.compute_input, times.inputs_ready - times.start);
  add(total.compute_infer, times.computed - times.inputs_ready);
  add(total.compute_output, times.outputs_ready - times.computed);
}

std::string labels_of(const ModelStatistics& model) {
  std::string name;
  for (const char c : model.name) {
    if (c == '\\' || c == '"' || c == '\n') name += '\\';
    name += c == '\n' ? 'n' : c;
  }
  return fmt::format(R"(model="{}",version="{}")", name, model.version);
}

struct Metric {
  std::string_view name;
  std::string_view type;
  std::string_view help;
  uint64_t (*read)(const ModelStatistics&);
};

using Of = const ModelStatistics&;

constexpr Metric kMetrics[] = {
    {"request_success", "counter", "Requests answered", [](Of m) { return m.success.count; }},
    {"request_failure", "counter", "Requests that failed or were refused", [](Of m) { return m.fail.count; }},
    {"count", "counter", "Rows answered", [](Of m) { return m.inference_count; }},
    {"exec_count", "counter", "Runs of the model", [](Of m) { return m.execution_count; }},
    {"pending_request_count", "gauge", "Requests that wait", [](Of m) { return m.pending; }},
    {"request_duration_us", "counter", "Time from queue to answer", [](Of m) { return m.success.ns / 1000; }},
    {"queue_duration_us", "counter", "Time in the queue", [](Of m) { return m.queue.ns / 1000; }},
    {"compute_input_duration_us", "counter", "Time to merge inputs",
     [](Of m) { return m.compute.compute_input.ns / 1000; }},
    {"compute_infer_duration_us", "counter", "Time in the model",
     [](Of m) { return m.compute.compute_infer.ns / 1000; }},
    {"compute_output_duration_us", "counter", "Time to divide outputs",
     [](Of m) { return m.compute.compute_output.ns / 1000; }},
};

}  // namespace

void Counters::add_pending(int change) {
  const std::lock_guard lock(mutex_);
  totals_.pending += change;
}

void Counters::add_failure(Clock::time_point arrival) {
  const std::lock_guard lock(mutex_);
  add(totals_.fail, Clock::now() - arrival);
}

void Counters::add_run(int64_t rows, std::span<const Clock::time_point> arrivals, const RunTimes& times) {
  // Clients choose the rows of a request, and must not be able to grow the table without end.
  constexpr size_t kMaxBatchSizes = 1024;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::lock_guard lock(mutex_);
  totals_.last_inference = std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
  totals_.inference_count += rows;
  ++totals_.execution_count;
  if (totals_.batches.size() < kMaxBatchSizes || totals_.batches.contains(rows)) add(totals_.batches[rows], times);
  for (const Clock::time_point arrival : arrivals) {
    add(totals_.success, times.outputs_ready - arrival);
    add(totals_.queue, times.start - arrival);
    add(totals_.compute, times);
    const double seconds = std::chrono::duration<double>(times.outputs_ready - arrival).count();
    const size_t bucket = std::ranges::lower_bound(kLatencyBounds, seconds) - kLatencyBounds.begin();
    if (bucket < kLatencyBounds.size()) ++totals_.latencies[bucket];
  }
}

ModelStatistics Counters::read() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

std::string metric_header(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP {0} {2}\n# TYPE {0} {1}\n", name, type, help);
}

std::string format_metrics(std::span<const ModelStatistics> models) {
  std::string text;
  for (const Metric& metric : kMetrics) {
    const std::string name = fmt::format("nv_inference_{}", metric.name);
    text += metric_header(name, metric.type, metric.help);
    for (const ModelStatistics& model : models)
      text += fmt::format("{}{{{}}} {}\n", name, labels_of(model), metric.read(model));
  }
  constexpr std::string_view kName = "strop_request_duration_seconds";
  text += metric_header(kName, "histogram", "Time from queue to answer");
  for (const ModelStatistics& model : models) {
    const std::string labels = labels_of(model);
    uint64_t count = 0;
    for (size_t i = 0; i < kLatencyBounds.size(); ++i) {
      count += model.latencies[i];
      text += fmt::format("{}_bucket{{{},le=\"{}\"}} {}\n", kName, labels, kLatencyBounds[i], count);
    }
    text += fmt::format("{0}_bucket{{{1},le=\"+Inf\"}} {2}\n{0}_count{{{1}}} {2}\n{0}_sum{{{1}}} {3}\n", kName, labels,
                        model.success.count, static_cast<double>(model.success.ns) * 1e-9);
  }
  return text;
}

}  // namespace strop::serve
