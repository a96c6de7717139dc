#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/machine.h"

namespace strop {

/// How a small network fares in one precision, on one thread.
struct PrecisionTrial {
  std::string name;
  /// If not empty, why this processor cannot run it.
  std::string unavailable;
  /// The fastest of its runs.
  double seconds = 0;
  /// Over f32.
  double speed_up = 0;
  /// From the reference kernels' answer, relative to its scale.
  double error = 0;
  double tolerance = 0;

  bool is_wrong() const { return unavailable.empty() && !(error <= tolerance); }
};

/// Something that some commands need, and that may be missing.
struct Component {
  std::string name;
  bool found = false;
  /// Its version or its path, or what is wrong with it.
  std::string detail;
  /// What to run to get it. Empty if it was found, or if nothing would help.
  std::string remedy;
};

/// What the CUDA back end finds.
struct CudaSurvey {
  /// The driver, each GPU, and the libraries.
  std::vector<Component> parts;
  /// Whether some GPU ran a kernel and got the right answer, and whether some GPU got a wrong one.
  bool works = false;
  bool is_wrong = false;
};

struct DoctorReport {
  Machine machine;
  std::optional<double> container_memory_bytes;
  std::string instruction_set;
  std::vector<PrecisionTrial> precisions;
  /// The interpreter in which the other engines were looked for.
  std::string python;
  std::vector<Component> components;
  CudaSurvey cuda;

  /// Whether every precision and every GPU that runs here gave the right answer.
  bool passed() const;
};

CudaSurvey survey_cuda();

/// Finds out what this machine can run. `programs` is the folder of the `strop` program.
DoctorReport doctor(const std::string& programs);

std::string to_text(const DoctorReport& report);
std::string to_json(const DoctorReport& report);

}  // namespace strop
