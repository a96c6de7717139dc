#include "backends/cpu/kernels/targets.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <string>

#include "base/error.h"

namespace strop::cpu {

const std::vector<Kernels>& available_kernels() {
  static const std::vector<Kernels> tables = [] {
    std::vector<Kernels> found;
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::GetChosenTarget().Update(target);
      Kernels& kernels = found.emplace_back(Kernels{.name = hwy::TargetName(target)});
      for (const auto install : {install_tiles, install_elementwise, install_depthwise, install_winograd, install_rows,
                                 install_codes, install_narrowing}) {
        install(kernels);
      }
    }
    hwy::GetChosenTarget().DeInit();
    return found;
  }();
  return tables;
}

const Kernels& default_kernels() {
  const char* wanted = std::getenv("STROP_ISA");
  std::string names;
  for (const Kernels& kernels : available_kernels()) {
    if (wanted == nullptr || std::string_view(wanted) == kernels.name) return kernels;
    names += (names.empty() ? "" : ", ") + std::string(kernels.name);
  }
  fail("STROP_ISA is '{}', but this processor has {}", wanted, names);
}

}  // namespace strop::cpu
