#include "backends/cuda/run/nvtx.h"

#include <cstdlib>

#ifdef STROP_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace strop::cuda {
namespace {

#ifdef STROP_NVTX
constexpr bool kHasNvtx = true;
#else
constexpr bool kHasNvtx = false;
void nvtxRangePushA(const char* /*name*/) {}  // NOLINT(readability-identifier-naming)
void nvtxRangePop() {}                        // NOLINT(readability-identifier-naming)
#endif

}  // namespace

bool is_watched() {
  // NVTX finds its tool through this.
  static const bool has_tool = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  return kHasNvtx && has_tool;
}

NvtxRange::NvtxRange(const std::string& name) : is_open_(is_watched() && !name.empty()) {
  if (is_open_) nvtxRangePushA(name.c_str());
}

NvtxRange::~NvtxRange() {
  if (is_open_) nvtxRangePop();
}

}  // namespace strop::cuda
