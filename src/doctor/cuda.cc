// Finds out whether the CUDA back end can run, and if not, why.

#include <filesystem>

#include "backends/cuda/driver/compiler.h"
#include "backends/cuda/driver/gpu.h"
#include "backends/cuda/driver/libraries.h"
#include "backends/cuda/vendor/libraries.h"
#include "base/text.h"
#include "doctor/doctor.h"
#include "ops/builder.h"
#include "session/session.h"
#include "verify/difference.h"

namespace strop {
namespace {

// Without a driver, NVRTC of any version will do.
constexpr int kAnyDriver = 99000;
constexpr double kTolerance = 1e-5;

/// `describe` says what the part is, or throws what is wrong with it.
Component examine(std::string name, const std::function<std::string()>& describe) {
  try {
    return {name, true, describe()};
  } catch (const cuda::Unavailable& unavailable) {
    return {name, false, unavailable.fault, unavailable.remedy};
  } catch (const Error& error) {
    return {name, false, error.what()};
  }
}

/// The driver's own version is in the name of the file that the link leads to.
std::string real_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(path, error);
  return error ? path : real.string();
}

std::string describe_gpu(const cuda::Gpu& gpu) {
  const cuda::Gpu::Scope scope(gpu);
  size_t free = 0, total = 0;
  cuda::check(cuda::driver().cuMemGetInfo(&free, &total), "describe its memory");
  return fmt::format("{}, compute capability {:.1f}, {}, {} of {} free", gpu.chip.name, gpu.chip.capability / 10.0,
                     plural(gpu.chip.multiprocessors, "multiprocessor"), format_bytes(static_cast<double>(free)),
                     format_bytes(static_cast<double>(total)));
}

/// Runs a kernel as any session does, and returns its error against the reference kernels.
double try_kernel(const std::string& device) {
  constexpr int kOpset = 17;
  constexpr int64_t kElements = 4096;
  Model model;
  model.opsets = {{"", kOpset}};
  Builder b(*model.graph, nullptr, kOpset);
  Value* x = model.graph->add_input({.name = "x", .declared = {DType::kF32, {kElements}}});
  Value* y = b.add("Tanh", {b.add("Add", {b.add("Mul", {x, x}), x})});
  model.graph->add_output({.name = "y", .declared = y->fact.type()}, y);

  std::vector<Tensor> inputs = {Tensor(DType::kF32, {kElements})};
  float next = -2;
  for (float& element : inputs[0].mutable_data<float>()) element = next += 4.0f / kElements;
  const Session reference(model.clone(), {.threads = 1, .simplify = false, .reference_only = true});
  const Session session(std::move(model), {.threads = 1, .device = device, .fallback = false});
  return measure_difference(session.run(inputs)[0], reference.run(inputs)[0]).error;
}

}  // namespace

CudaSurvey survey_cuda() {
  CudaSurvey survey;
  int version = kAnyDriver, count = 0;
  survey.parts.push_back(examine("driver", [&] {
    const cuda::Driver& driver = cuda::driver();
    version = driver.version;
    cuda::check(driver.cuDeviceGetCount(&count), "be counted");
    return fmt::format("serves CUDA {}, {}", cuda::cuda_version_text(version), real_path(driver.path));
  }));

  std::vector<const cuda::Gpu*> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    survey.parts.push_back(examine(fmt::format("cuda:{}", ordinal),
                                   [&] { return describe_gpu(*gpus.emplace_back(&cuda::Gpu::open(ordinal))); }));
  }
  survey.parts.push_back(examine("NVRTC", [&] {
    const cuda::Compiler compiler((gpus.empty() ? cuda::Chip() : gpus[0]->chip).capability, version);
    return fmt::format("{}, {}", compiler.version(), compiler.path());
  }));
  if (!survey.parts.back().found) gpus.clear();

  for (const cuda::LibraryStatus& library : cuda::vendor_libraries()) {
    survey.parts.push_back({library.name, library.found,
                            library.found ? fmt::format("{}, {}", library.version, library.path) : library.fault,
                            library.found ? "" : library.remedy});
  }
  for (const cuda::Gpu* gpu : gpus) {
    const std::string device = fmt::format("cuda:{}", gpu->ordinal);
    survey.parts.push_back(examine("a kernel on " + device, [&] {
      const double error = try_kernel(device);
      if (!(error <= kTolerance)) {
        survey.is_wrong = true;
        fail("WRONG: its error is {:.1e}, and should be under {:.0e}", error, kTolerance);
      }
      survey.works = true;
      return fmt::format("right, with an error of {:.1e}", error);
    }));
  }
  return survey;
}

}  // namespace strop
