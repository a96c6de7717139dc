#include "backends/cuda/run/kernels.h"

#include <map>

#include "backends/cuda/vendor/routine.h"
#include "base/cancel.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/text.h"
#include "base/thread_pool.h"

namespace strop::cuda {

void Kernel::launch(const Geometry& geometry, std::span<const DevicePointer> parameters, void* stream,
                    bool overlaps) const {
  constexpr int kProgrammaticStreamSerialization = 6;
  LaunchAttribute attribute{kProgrammaticStreamSerialization, {1}};
  const auto blocks = [&](size_t axis) { return static_cast<unsigned>(geometry.blocks[axis]); };
  const LaunchConfig config{{blocks(0), blocks(1), blocks(2)},
                            {static_cast<unsigned>(geometry.threads), 1, 1},
                            static_cast<unsigned>(geometry.shared_bytes),
                            stream,
                            &attribute,
                            overlaps ? 1U : 0U};
  void* op = const_cast<DevicePointer*>(parameters.data());
  check(driver().cuLaunchKernelEx(&config, function, &op, nullptr), "launch a kernel");
}

void enqueue_candidate(const Gpu& gpu, const Candidate& candidate,
                       std::span<const std::shared_ptr<const Kernel>> kernels,
                       const std::function<DevicePointer(uint32_t)>& address, void* stream, bool& follows_kernel) {
  if (candidate.call) {
    enqueue_call(*candidate.call, address, stream);
    // A library may end on something that is not a kernel, with which none can overlap.
    follows_kernel = false;
  }
  for (size_t i = 0; i < candidate.launches.size(); ++i) {
    const Launch& launch = candidate.launches[i];
    std::vector<DevicePointer> parameters;
    for (const Access& access : launch.buffers) parameters.push_back(address(access.buffer));
    parameters.insert(parameters.end(), launch.sizes.begin(), launch.sizes.end());
    kernels[i]->launch(launch.geometry, parameters, stream, gpu.overlaps_launches && follows_kernel);
    follows_kernel = true;
  }
}

Kernels::Kernels(const Gpu& gpu, DiskCache& cache, int threads)
    : gpu_(gpu), cache_(cache), threads_(threads), compiler_(gpu.chip.capability, driver().version) {}

std::shared_ptr<const Kernel> Kernels::loaded(const std::string& name) {
  const ForkSafeLock lock(mutex_);
  const auto found = loaded_.find(name);
  return found != loaded_.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<const Kernel> Kernels::load_image(const std::string& name, const std::string& image) {
  const auto kernel = std::make_shared<Kernel>();
  void* module = nullptr;
  check(driver().cuModuleLoadData(&module, image.c_str()), "load a kernel");
  kernel->module = gpu_.own(module, driver().cuModuleUnload);
  check(driver().cuModuleGetFunction(&kernel->function, module, "kernel"), "load a kernel");
  const ForkSafeLock lock(mutex_);
  loaded_[name] = kernel;
  return kernel;
}

void Kernels::allow_shared_bytes(const Kernel& kernel, int64_t bytes) {
  constexpr int kMaxDynamicSharedBytes = 8;
  const ForkSafeLock lock(mutex_);
  if (bytes <= kernel.shared_bytes) return;
  check(driver().cuFuncSetAttribute(kernel.function, kMaxDynamicSharedBytes, static_cast<int>(bytes)),
        "give a kernel its shared memory");
  kernel.shared_bytes = bytes;
}

std::vector<std::shared_ptr<const Kernel>> Kernels::load(std::span<const Launch* const> launches,
                                                         std::vector<std::string>* failures) {
  struct Wanted {
    const Launch* launch = nullptr;
    std::shared_ptr<const Kernel> kernel;
    std::optional<std::string> image;
    std::exception_ptr failure;
  };
  std::map<std::string, Wanted> wanted;
  std::vector<std::pair<const std::string, Wanted>*> places;
  std::vector<std::pair<const std::string, Wanted>*> missing;
  for (const Launch* launch : launches) {
    const std::string name = digest(fmt::format("{} {}", compiler_.identity(), launch->source));
    const auto [entry, is_new] = wanted.try_emplace(name, Wanted{launch, loaded(name)});
    places.push_back(&*entry);
    if (is_new && !entry->second.kernel && !(entry->second.image = cache_.find(name))) missing.push_back(&*entry);
  }

  if (!missing.empty()) {
    const int64_t start = now_ns();
    ThreadPool(threads_).run(std::ssize(missing), [&](int64_t i, int) {
      auto& [name, one] = *missing[i];
      try {
        check_cancelled();
        log(LogLevel::kDebug, "kernel {}:\n{}", name, one.launch->source);
        one.image = compiler_.compile(one.launch->source);
        cache_.store(name, *one.image);
      } catch (...) {
        one.failure = std::current_exception();
      }
    });
    cache_.trim();
    log(LogLevel::kInfo, "compiled {} in {}", plural(missing.size(), "kernel"),
        format_seconds(static_cast<double>(now_ns() - start) * 1e-9));
  }
  std::vector<std::shared_ptr<const Kernel>> kernels(launches.size());
  if (failures != nullptr) failures->assign(launches.size(), {});
  for (size_t i = 0; i < places.size(); ++i) {
    auto& [name, one] = *places[i];
    try {
      if (one.failure) std::rethrow_exception(one.failure);
      if (!one.kernel) one.kernel = load_image(name, *one.image);
      allow_shared_bytes(*one.kernel, launches[i]->geometry.shared_bytes);
      kernels[i] = one.kernel;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      if (failures == nullptr) throw;
      (*failures)[i] = error.what();
    }
  }
  const ForkSafeLock lock(mutex_);
  std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
  return kernels;
}

}  // namespace strop::cuda
