#pragma once

#include <cstdint>
#include <string>

namespace strop::cuda {

inline constexpr int kOldestCapability = 75;

/// What planning needs to know of a GPU. The defaults are an H100's.
struct Chip {
  std::string name = "H100";
  /// Ten times the compute capability.
  int capability = 90;
  int multiprocessors = 132;
  /// The most shared memory that one block can ask for.
  int64_t shared_bytes = 227 << 10;
};

enum class Precision { kF32, kTF32, kF16, kBF16 };

}  // namespace strop::cuda
