#pragma once

#include <string>

namespace strop::cuda {

/// Whether a tool such as Nsight Systems takes NVTX ranges. It is false in a build without NVIDIA's header.
bool is_watched();

/// A range of this thread's work, which lasts as long as the object.
class NvtxRange {
 public:
  /// An empty name makes none.
  explicit NvtxRange(const std::string& name);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;

 private:
  bool is_open_;
};

}  // namespace strop::cuda
