#include "base/text.h"
#include "doctor/doctor.h"
#include "measure/machine_json.h"

namespace strop {
namespace {

/// Less than this over f32 is within the noise of so short a trial.
constexpr double kFastSpeedUp = 1.15;

bool is_fast(const PrecisionTrial& trial) { return trial.speed_up >= kFastSpeedUp; }

std::string describe_machine(const DoctorReport& report) {
  const Machine& machine = report.machine;
  std::string cores = fmt::format("{} of {} may be used", machine.available_cores, machine.logical_cpus);
  if (machine.quota_cores) cores += fmt::format("; the container's quota is {:.3g}", *machine.quota_cores);
  std::string memory = format_bytes(static_cast<double>(machine.memory_bytes));
  if (report.container_memory_bytes)
    memory += "; the container's limit is " + format_bytes(*report.container_memory_bytes);

  Table table("<<");
  table.add_row({"Strop", fmt::format("{}, from compiler {}", kVersion, machine.compiler)});
  table.add_row({"System", machine.system});
  table.add_row({"Processor", machine.cpu});
  table.add_row({"Kernels", report.instruction_set});
  table.add_row({"Cores", cores});
  table.add_row({"Memory", memory});
  table.add_row({"Python", report.python});
  return table.str("");
}

std::string describe_precisions(const std::vector<PrecisionTrial>& trials) {
  Table table("<>>><");
  table.add_row({"Precision", "Time", "Speed", "Error", ""});
  for (const PrecisionTrial& trial : trials) {
    if (!trial.unavailable.empty()) {
      table.add_row({trial.name, "-", "-", "-", trial.unavailable});
      continue;
    }
    std::string verdict = is_fast(trial) ? "right, and fast here" : "right";
    if (trial.is_wrong()) verdict = fmt::format("WRONG: the error should be under {:.0e}", trial.tolerance);
    table.add_row({trial.name, format_seconds(trial.seconds), fmt::format("{:.1f}x", trial.speed_up),
                   fmt::format("{:.1e}", trial.error), verdict});
  }
  return table.str();
}

std::string describe_components(const std::vector<Component>& components, const char* yes, const char* no) {
  Table table("<<<");
  for (const Component& component : components) {
    const char* separator = component.detail.empty() || component.remedy.empty() ? "" : ": ";
    table.add_row({component.name, component.found ? yes : no, component.detail + separator + component.remedy});
  }
  return table.str();
}

std::string describe_cuda(const CudaSurvey& cuda) {
  return fmt::format(
      "CUDA: {}\n{}  Strop does not use the CUDA runtime library. Its own kernels do without cuBLASLt and cuDNN.\n",
      cuda.works ? "it works" : "it cannot run here", describe_components(cuda.parts, "ok", "no"));
}

Json precision_json(const PrecisionTrial& trial) {
  if (!trial.unavailable.empty()) return {{"name", trial.name}, {"available", false}, {"reason", trial.unavailable}};
  return {{"name", trial.name},           {"available", true},         {"seconds", trial.seconds},
          {"speed_up", trial.speed_up},   {"fast", is_fast(trial)},    {"error", trial.error},
          {"tolerance", trial.tolerance}, {"right", !trial.is_wrong()}};
}

Json component_json(const Component& component) {
  return {{"name", component.name},
          {"found", component.found},
          {"detail", component.detail},
          {"remedy", component.remedy.empty() ? Json() : Json(component.remedy)}};
}

}  // namespace

std::string to_text(const DoctorReport& report) {
  return fmt::format(
      "{}\nA small network on one thread, against the reference kernels\n{}\n{}\nOptional parts\n{}\n{}\n",
      describe_machine(report), describe_precisions(report.precisions), describe_cuda(report.cuda),
      describe_components(report.components, "found", "missing"),
      report.passed() ? "Strop works on this machine." : "Strop gives wrong answers on this machine.");
}

std::string to_json(const DoctorReport& report) {
  Json json = report_header("doctor");
  json.update({{"passed", report.passed()},
               {"machine", machine_json(report.machine)},
               {"container_memory_bytes", or_null(report.container_memory_bytes)},
               {"instruction_set", report.instruction_set},
               {"precisions", array_of(report.precisions, precision_json)},
               {"cuda", {{"works", report.cuda.works}, {"parts", array_of(report.cuda.parts, component_json)}}},
               {"python", report.python},
               {"components", array_of(report.components, component_json)}});
  return dump(json);
}

}  // namespace strop
