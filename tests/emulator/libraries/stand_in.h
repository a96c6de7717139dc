#pragma once

// What the stand-ins for cuBLASLt and cuDNN share.

#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "../library_hooks.h"

namespace emulator {

inline const LibraryHooks& hooks() {
  static const auto* const found = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "emulator_library_hooks");
  return *static_cast<const LibraryHooks*>(found);
}

/// `EMULATOR_CUBLAS` and `EMULATOR_CUDNN`. A library that is wrong or failing is also the fastest.
enum class Conduct { kSuggestsNothing, kFastest, kSlowest, kWrong, kFailing, kLosesNan };

inline Conduct conduct_of(const char* library) { return static_cast<Conduct>(hooks().setting(library, 0)); }

/// A later suggestion is slower, except that the second is the best.
inline double microseconds_for(Conduct conduct, int64_t suggestion) {
  return (conduct == Conduct::kSlowest ? 1e6 : 1e-2) * (suggestion == 1 ? 1 : 2 + static_cast<double>(suggestion));
}

enum class Element { kF32, kF16, kBF16 };

inline size_t size_of(Element type) { return type == Element::kF32 ? 4 : 2; }

/// Rounds to the nearest float with this many bits after the point, or with fewer below `2^least_exponent`.
inline float rounded(float value, int bits, int least_exponent = -126) {
  if (!std::isfinite(value) || value == 0) return value;
  const int shift = bits - std::max(std::ilogb(value), least_exponent);
  return std::ldexp(std::nearbyint(std::ldexp(value, shift)), -shift);
}

/// Strided elements in device memory, read and written as f32.
struct Elements {
  float load(int64_t offset) const {
    if (type == Element::kF32) return read<float>(offset);
    const uint32_t bits = read<uint16_t>(offset);
    if (type == Element::kBF16) return std::bit_cast<float>(bits << 16);
    const uint32_t body = (bits & 0x7fff) << 13;
    const float size =
        (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(body | 0x7f800000) : std::bit_cast<float>(body) * 0x1p112F;
    return (bits & 0x8000) != 0 ? -size : size;
  }

  void store(int64_t offset, float value) const {
    if (type == Element::kF32) return write(offset, value);
    if (type == Element::kBF16) return write<uint16_t>(offset, std::bit_cast<uint32_t>(rounded(value, 7)) >> 16);
    const float size = std::abs(rounded(value, 10, -14));
    const uint32_t body =
        size < 0x1p16F ? std::bit_cast<uint32_t>(size * 0x1p-112F) >> 13 : (std::isnan(size) ? 0x7fff : 0x7c00);
    write<uint16_t>(offset, body | (std::signbit(value) ? 0x8000 : 0));
  }

  template <typename T>
  T read(int64_t offset) const {
    T value;
    std::memcpy(&value, data + offset * sizeof value, sizeof value);
    return value;
  }

  template <typename T>
  void write(int64_t offset, T value) const {
    std::memcpy(data + offset * sizeof value, &value, sizeof value);
  }

  std::byte* data;
  Element type;
};

/// Uses up a workspace, so that one which is too small, or lies over an operand, shows.
inline void scribble(const Reach& reach, const void* workspace, size_t bytes) {
  if (bytes > 0) std::memset(reach(reinterpret_cast<uint64_t>(workspace), bytes), 0xff, bytes);
}

inline bool is_aligned(const void* pointer, uint64_t alignment) {
  return pointer != nullptr && reinterpret_cast<uint64_t>(pointer) % alignment == 0;
}

}  // namespace emulator
