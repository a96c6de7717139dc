#pragma once

#include <memory>
#include <string>

namespace strop::cuda {

/// NVRTC, for one compute capability. It needs no driver and no GPU, and any number of threads may use it.
class Compiler {
 public:
  /// `driver_version` is the newest CUDA whose code may be made. Throws `Unavailable`.
  Compiler(int capability, int driver_version);

  /// Machine code, or PTX where this NVRTC is older than the chip or `CUDA_FORCE_PTX_JIT` has the driver ignore
  /// machine code.
  std::string compile(const std::string& source) const;
  /// Stands for all that decides the result, but for the source.
  const std::string& identity() const { return identity_; }
  std::string version() const;
  std::string path() const;

 private:
  struct Api;

  std::shared_ptr<const Api> api_;
  std::string architecture_;
  bool makes_ptx_ = false;
  std::string identity_;
};

}  // namespace strop::cuda
