#include "base/clean_bits.h"

#include <algorithm>

namespace strop {

Tensor with_clean_bits(Tensor tensor) {
  const bool is_bool = tensor.dtype() == DType::kBool;
  const int bits = is_bool ? 1 : bits_of(tensor.dtype());
  if (bits >= 8) return tensor;
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  const std::span bytes(tensor.bytes(), tensor.byte_size());
  if (std::ranges::all_of(bytes, [&](std::byte byte) { return byte <= mask; })) return tensor;
  Tensor clean(tensor.dtype(), tensor.shape());
  std::ranges::transform(bytes, clean.mutable_bytes(),
                         [&](std::byte byte) { return is_bool ? std::min(byte, mask) : byte & mask; });
  return clean;
}

}  // namespace strop
