// The benchmark's report as text and as CSV.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "measure/bench.h"
#include "measure/device_memory.h"

namespace strop {
namespace {

std::string rate(double per_second) { return fmt::format("{:.{}f}", per_second, per_second < 100 ? 2 : 0); }
std::string bytes(size_t count) { return format_bytes(static_cast<double>(count)); }
std::string time_or_dash(std::optional<double> seconds) { return seconds ? format_seconds(*seconds) : "-"; }

template <typename T>
std::string or_else(const std::optional<T>& value, const char* absent) {
  return value ? fmt::format("{}", *value) : absent;
}

std::string latency_text(const Latency& latency) {
  const auto range = [](std::optional<Bounds> interval) {
    return interval ? format_seconds(interval->low) + " to " + format_seconds(interval->high) : "";
  };
  Table table("<><");
  table.add_row({"Latency", "", "95% interval"});
  table.add_row({"mean", format_seconds(latency.mean), range(latency.mean_interval)});
  table.add_row({"min", format_seconds(latency.min)});
  for (const auto& [percent, seconds, interval] : latency.percentiles) {
    table.add_row({fmt::format("P{}", percent), time_or_dash(seconds),
                   seconds ? range(interval) : fmt::format("P{} needs {} runs", percent, samples_needed(percent))});
  }
  table.add_row({"max", format_seconds(latency.max)});
  return table.str("");
}

std::string server_text(const RateSearch& search) {
  return fmt::format("{} P99 within {}, with Poisson arrivals and {}",
                     search.rate ? rate(*search.rate) + " requests/s keep" : "no rate keeps",
                     format_seconds(search.p99_bound_seconds), plural(search.streams, "stream"));
}

std::string trials_text(const RateSearch& search, bool remote) {
  Table table(">>>>>><");
  const bool bounded = std::isfinite(search.p99_bound_seconds);
  table.add_row({"Arrivals/s", "Requests", "P50", "P99", remote ? "Refused" : "", remote ? "Failed" : "",
                 bounded ? "Bound" : ""});
  std::vector<RateTrial> trials = search.trials;
  std::ranges::sort(trials, {}, &RateTrial::rate);
  for (const RateTrial& trial : trials) {
    table.add_row({rate(trial.rate), std::to_string(trial.requests), time_or_dash(trial.p50_seconds),
                   time_or_dash(trial.p99_seconds), remote ? std::to_string(trial.losses.refused) : "",
                   remote ? std::to_string(trial.losses.failed) : "", bounded ? (trial.held ? "held" : "broken") : ""});
  }
  return table.str("");
}

std::string gpu_text(const GpuRecord& gpu) {
  return fmt::format("{}, driver {}, {} of {} MHz, {} C, {} more memory in use", gpu.name, gpu.driver,
                     or_else(gpu.sm_mhz, "?"), or_else(gpu.max_sm_mhz, "?"), or_else(gpu.celsius, "?"),
                     gpu.peak_bytes ? bytes(*gpu.peak_bytes) : "?");
}

std::string summary_text(const BenchReport& report) {
  const Footprint& footprint = report.footprint;
  const Machine& machine = report.machine;
  Table table("<<");
  table.add_row({"Runs", fmt::format("{}, after {} to warm up", report.single.latency.runs, report.warmup.runs)});
  table.add_row({"Throughput", fmt::format("{} runs/s with 1 stream", rate(report.single.runs_per_second))});
  if (const auto& point = report.streams) {
    const auto& percentiles = point->throughput.latency.percentiles;
    table.add_row({"", fmt::format("{} runs/s with {} streams: P50 {}, P99 {}", rate(point->throughput.runs_per_second),
                                   point->value, time_or_dash(percentiles.front().seconds),
                                   time_or_dash(percentiles.back().seconds))});
  }
  if (report.server && std::isfinite(report.server->p99_bound_seconds)) {
    table.add_row({"Server", server_text(*report.server)});
  }
  if (const auto& endpoint = report.endpoint) {
    const Losses losses = report.losses();
    table.add_row({"Lost", losses.count() > 0 ? describe(losses) : "no request was refused or failed"});
    table.add_row({"Client CPU", fmt::format("{:.2f} cores with 1 stream", report.single.cpu_cores)});
    table.add_row({"Measured", fmt::format("{} {} at {}, with {} tensors", report.engine, report.engine_version,
                                           endpoint->url, endpoint->tensors)});
    return table.str("");
  }
  table.add_row({"CPU use", fmt::format("{:.2f} cores", report.single.cpu_cores)});
  table.add_row({"First result",
                 fmt::format("{} in a fresh process, of which {} to load",
                             format_seconds(footprint.first_result_seconds), format_seconds(footprint.load_seconds))});
  table.add_row({"Memory", fmt::format("{} static, {} dynamic, {} peak RAM", bytes(footprint.static_bytes),
                                       bytes(footprint.dynamic_bytes), bytes(footprint.peak_resident_bytes))});
  if (footprint.device_memory) table.add_row({"GPU memory", to_text(*footprint.device_memory)});
  if (report.gpu) table.add_row({"GPU", gpu_text(*report.gpu)});
  table.add_row({"Machine", fmt::format("{}, {} of {} CPUs, {}, {}", machine.cpu, machine.available_cores,
                                        machine.logical_cpus, bytes(machine.memory_bytes), machine.system)});
  table.add_row({"Measured", fmt::format("{} {}", report.engine, report.engine_version)});
  return table.str("");
}

std::string sweep_text(const SweepResult& sweep, bool remote) {
  Table table("<>>>>>>>>");
  const bool has_items = sweep.points.front().items_per_second.has_value();
  table.add_row({sweep.parameter, "Mean", "P50", "P99", remote ? "Client cores" : "Cores", "Runs/s",
                 has_items ? "Items/s" : "", remote ? "Refused" : "", remote ? "Failed" : ""});
  for (const auto& [value, throughput, items] : sweep.points) {
    const Latency& latency = throughput.latency;
    table.add_row({std::to_string(value), format_seconds(latency.mean),
                   time_or_dash(latency.percentiles.front().seconds), time_or_dash(latency.percentiles.back().seconds),
                   fmt::format("{:.2f}", throughput.cpu_cores), rate(throughput.runs_per_second),
                   items ? rate(*items) : "", remote ? std::to_string(throughput.losses.refused) : "",
                   remote ? std::to_string(throughput.losses.failed) : ""});
  }
  return table.str("");
}

/// A spreadsheet would run text that starts like a formula, so that gets an apostrophe first.
std::string csv_text(std::string_view text) {
  const std::string shown = printable(text);
  const size_t first = shown.find_first_not_of(' ');
  std::string cell = first != std::string::npos && first == shown.find_first_of("=+-@") ? "\"'" : "\"";
  for (const char c : shown) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string csv_estimate(std::optional<double> value, std::optional<Bounds> interval) {
  return fmt::format(",{},{}", or_else(value, ""),
                     interval ? fmt::format("{},{}", interval->low, interval->high) : ",");
}

}  // namespace

std::string to_text(const BenchReport& report) {
  std::string text = to_text(report.setup) + latency_text(report.single.latency) + "\n" + summary_text(report);
  const bool remote = report.endpoint.has_value();
  if (report.server && !report.server->trials.empty()) text += "\n" + trials_text(*report.server, remote);
  for (const SweepResult& sweep : report.sweeps) text += "\n" + sweep_text(sweep, remote);
  return report.gate ? text + "\n" + to_text(*report.gate) : text;
}

std::string to_csv(const BenchReport& report) {
  std::string csv = "model,engine,parameter,value,runs,runs_per_second,items_per_second,cpu_cores";
  for (const char* name : {"mean", "p50", "p90", "p95", "p99"})
    csv += fmt::format(",{0}_seconds,{0}_low,{0}_high", name);
  csv += ",first_result_seconds,static_bytes,dynamic_bytes,peak_resident_bytes,refused,failed\r\n";

  const auto add = [&](std::string_view parameter, const Point& point, std::string_view footprint = ",,,") {
    const auto& [latency, runs_per_second, cpu_seconds, cpu_cores, losses] = point.throughput;
    csv += fmt::format("{},{},{},{},{},{},{},{}", csv_text(report.setup.model), csv_text(report.engine),
                       csv_text(parameter), point.value, latency.runs, runs_per_second,
                       or_else(point.items_per_second, ""), cpu_cores);
    csv += csv_estimate(latency.mean, latency.mean_interval);
    for (const Percentile& percentile : latency.percentiles)
      csv += csv_estimate(percentile.seconds, percentile.interval);
    csv += fmt::format(",{},{},{}\r\n", footprint, losses.refused, losses.failed);
  };
  const Footprint& footprint = report.footprint;
  add("streams", {1, report.single},
      report.endpoint ? ",,,"
                      : fmt::format("{},{},{},{}", footprint.first_result_seconds, footprint.static_bytes,
                                    footprint.dynamic_bytes, footprint.peak_resident_bytes));
  if (report.streams) add("streams", *report.streams);
  for (const SweepResult& sweep : report.sweeps) {
    for (const Point& point : sweep.points) add(sweep.parameter, point);
  }
  return csv;
}

}  // namespace strop
