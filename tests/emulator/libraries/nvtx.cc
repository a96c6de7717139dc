// A profiler for NVTX_INJECTION64_PATH, which prints each range's name, indented by its depth, and how many kernels
// were launched or captured in it.

#define NVTX_NO_IMPL
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

thread_local std::vector<std::pair<std::string, int64_t>> open_ranges;

int64_t launches() {
  void* const count = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "emulator_count");
  return reinterpret_cast<int64_t (*)(const char*)>(count)("cuLaunchKernelEx");
}

int push(const char* name) {
  open_ranges.emplace_back(name, launches());
  return static_cast<int>(open_ranges.size()) - 1;
}

int pop() {
  const auto [name, before] = open_ranges.back();
  open_ranges.pop_back();
  const int depth = static_cast<int>(open_ranges.size());
  std::printf("%*s%s [%d]\n", 2 * depth, "", name.c_str(), static_cast<int>(launches() - before));
  std::fflush(stdout);
  return depth;
}

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *table[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
