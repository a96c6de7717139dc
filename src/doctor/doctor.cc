#include "doctor/doctor.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <limits>
#include <random>

#include "base/cgroup.h"
#include "base/error.h"
#include "engines/engine.h"
#include "engines/worker.h"
#include "io/onnx.h"
#include "measure/workload.h"
#include "ops/builder.h"
#include "verify/difference.h"

namespace strop {
namespace {

constexpr int64_t kChannels = 32, kSide = 12, kWidth = 256;
constexpr int kTimedRuns = 100;
constexpr double kAnswerSeconds = 30;

/// Each is a few times the rounding of the precision's operands.
constexpr std::pair<const char*, double> kTolerances[] = {{"f32", 1e-5}, {"i16", 2e-3}, {"bf16", 2e-2}};

struct Package {
  const char* name;
  const char* module;
  /// What pip calls it.
  const char* distribution;
};

constexpr Package kPackages[] = {{"onnxruntime", "onnxruntime", "onnxruntime"},
                                 {"openvino", "openvino", "openvino"},
                                 {"litert", "ai_edge_litert", "ai-edge-litert"},
                                 {"pytorch", "torch", "torch"},
                                 {"ml_dtypes", "ml_dtypes", "ml_dtypes"}};

/// Prints a line for each pair of arguments: `-`, or `+` and the version if it is known. It imports none of them.
constexpr char kListVersions[] = R"(
import importlib.metadata, importlib.util, sys
for module, distribution in zip(sys.argv[1::2], sys.argv[2::2]):
    versions = [found.version for found in importlib.metadata.distributions(name=distribution)]
    print("+" + "".join(versions[:1]) if importlib.util.find_spec(module) else "-")
)";

Tensor noise(Shape shape, double scale, std::mt19937& random) {
  Tensor tensor(DType::kF32, std::move(shape));
  std::uniform_real_distribution<double> uniform(-scale, scale);
  for (float& value : tensor.mutable_data<float>()) value = static_cast<float>(uniform(random));
  return tensor;
}

/// A convolution and a dense layer, as the bytes of a file, so that the reader is tried too.
std::string small_network(std::mt19937& random) {
  constexpr int kOpset = 17;
  Model model;
  model.ir_version = 8;
  model.opsets = {{"", kOpset}};
  model.graph->name = "doctor";
  Builder b(*model.graph, nullptr, kOpset);
  Value* x = model.graph->add_input({.name = "x", .declared = {DType::kF32, {1, kChannels, kSide, kSide}}});
  Value* features = b.add("Relu", {b.add("Conv", {x, b.constant(noise({kWidth, kChannels, 3, 3}, 0.1, random))})});
  Value* rows = b.reshape(b.transpose(features, {0, 2, 3, 1}), {-1, kWidth});
  Value* y = b.add("MatMul", {rows, b.constant(noise({kWidth, kWidth}, 0.1, random))});
  model.graph->add_output({.name = "y", .declared = y->fact.type()}, y);
  return serialize_model(model);
}

std::vector<PrecisionTrial> try_precisions() {
  std::mt19937 random(0);
  const std::string bytes = small_network(random);
  const std::vector<Tensor> inputs = {noise({1, kChannels, kSide, kSide}, 1, random)};
  const Tensor expected =
      Session(parse_model(bytes, nullptr), {.threads = 1, .simplify = false, .reference_only = true}).run(inputs)[0];

  std::vector<PrecisionTrial> trials;
  for (const auto& [name, tolerance] : kTolerances) {
    PrecisionTrial& trial = trials.emplace_back(PrecisionTrial{.name = name, .tolerance = tolerance});
    std::optional<Session> session;
    try {
      session.emplace(parse_model(bytes, nullptr), SessionOptions{.threads = 1, .precision = name});
    } catch (const Error& error) {
      if (trials.size() == 1) throw;  // Every processor has f32.
      trial.unavailable = error.what();
      continue;
    }
    trial.error = measure_difference(session->run(inputs)[0], expected).error;
    trial.seconds = std::numeric_limits<double>::infinity();
    for (int run = 0; run < kTimedRuns; ++run) {
      const int64_t start = now_ns();
      session->run(inputs);
      trial.seconds = std::min(trial.seconds, seconds_since(start));
    }
    trial.speed_up = trials[0].seconds / trial.seconds;
  }
  return trials;
}

/// Fails unless the program writes `count` lines.
std::vector<std::string> lines_from(const std::vector<std::string>& arguments, size_t count) {
  Process process(arguments);
  process.allow(kAnswerSeconds);
  std::vector<std::string> lines(1);
  std::array<char, 256> buffer;
  while (lines.size() <= count) {
    const size_t size = process.read(buffer.data(), buffer.size());
    if (size == 0) fail("it {}", process.finish(kAnswerSeconds));
    for (const char c : std::string_view(buffer.data(), size)) {
      if (c == '\n') lines.emplace_back();
      if (c != '\n') lines.back() += c;
    }
  }
  lines.resize(count);
  return lines;
}

std::vector<Component> find_packages(const std::string& python) {
  std::vector<std::string> arguments = {python, "-c", kListVersions};
  for (const Package& package : kPackages) arguments.insert(arguments.end(), {package.module, package.distribution});
  std::vector<std::string> lines;
  try {
    lines = lines_from(arguments, std::size(kPackages));
  } catch (const Error& error) {
    return {{"python", false, error.what(), "export STROP_PYTHON=/path/to/python3"}};
  }
  std::vector<Component> components;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Package& package = kPackages[i];
    if (lines[i].starts_with('+')) {
      components.push_back({package.name, true, lines[i].substr(1)});
    } else {
      components.push_back(
          {package.name, false, "", fmt::format("{} -m pip install {}", python, package.distribution)});
    }
  }
  return components;
}

Component find_server(const std::filesystem::path& programs) {
  const std::string path = programs / "strop-serve";
  if (access(path.c_str(), X_OK) == 0) return {"server", true, path};
  return {"server", false, fmt::format("there is no {}", path), "build Strop with -DSTROP_SERVER=ON"};
}

}  // namespace

bool DoctorReport::passed() const {
  return !cuda.is_wrong && std::ranges::none_of(precisions, &PrecisionTrial::is_wrong);
}

DoctorReport doctor(const std::string& programs) {
  DoctorReport report{.machine = this_machine(),
                      .instruction_set = cpu_instruction_set(),
                      .precisions = try_precisions(),
                      .python = python_for_workers(),
                      .cuda = survey_cuda()};
  // A group without a limit may state a huge one.
  const std::optional<double> limit = read_cgroup_limits().memory_bytes;
  if (limit && *limit < static_cast<double>(report.machine.memory_bytes)) report.container_memory_bytes = limit;
  report.components = {find_server(programs)};
  for (Component& package : find_packages(report.python)) report.components.push_back(std::move(package));
  return report;
}

}  // namespace strop
