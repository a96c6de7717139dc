// The driver's functions for modules and launches.

#include <cstdio>
#include <utility>

#include "device.h"

using namespace emulator;

struct CUfunc_st {
  std::shared_ptr<const Module> module;
  size_t most_dynamic_bytes = 48 << 10;
};

struct CUmod_st {
  CUfunc_st function;
};

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return call(__func__, [&] {
    const std::string_view text = static_cast<const char*>(image);
    require(!text.starts_with("\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    try {
      *module = new CUmod_st{{std::make_shared<Module>(parse(text))}};
    } catch (const std::exception& error) {
      std::fprintf(stderr, "emulator: %s\n", error.what());
      throw Refusal{CUDA_ERROR_INVALID_PTX};
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call(__func__, [&] { delete module; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, [&] {
    require(module->function.module->entry_name == name, CUDA_ERROR_NOT_FOUND);
    *function = &module->function;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    require(value + static_cast<int64_t>(function->module->shared_bytes) <= most_shared_bytes());
    function->most_dynamic_bytes = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  return call(__func__, [&] {
    const auto* op = static_cast<const std::byte*>(parameters[0]);
    const bool overlaps = config->numAttrs > 0;
    const Launch launch{{config->gridDimX, config->gridDimY, config->gridDimZ},
                        {config->blockDimX, config->blockDimY, config->blockDimZ},
                        config->sharedMemBytes,
                        {op, op + function->module->parameter_bytes},
                        overlaps};
    const uint64_t blocks = uint64_t{config->gridDimX} * config->gridDimY * config->gridDimZ;
    const unsigned threads = config->blockDimX * config->blockDimY * config->blockDimZ;
    require(blocks > 0 && config->gridDimX <= INT32_MAX && config->gridDimY <= 65535 && config->gridDimZ <= 65535);
    require(threads > 0 && std::cmp_less_equal(threads, function->module->most_threads));
    require(launch.dynamic_shared_bytes <= function->most_dynamic_bytes && launch.parameters.size() <= 4096);
    if (overlaps) {
      require(config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
              config->attrs[0].value.programmaticStreamSerializationAllowed == 1);
      require(capability() >= 90 && device().stream(config->hStream).ends_in_kernel, CUDA_ERROR_NOT_SUPPORTED);
    }
    device().enqueue(config->hStream, [launch, blocks, overlaps, module = function->module] {
      const auto executed = static_cast<double>(execute(*module, launch, device().memory));
      device().clock += 1 + executed * 1e-3 / static_cast<double>(std::min<uint64_t>(blocks, multiprocessors()));
      ++device().counts["kernels"];
      device().counts["overlapping kernels"] += overlaps ? 1 : 0;
    });
    device().stream(config->hStream).ends_in_kernel = true;
  });
}
