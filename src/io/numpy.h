#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace strop {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr std::string_view kZipMagic = "PK";

/// Takes either memory order and byte order. The result owns its memory.
Tensor decode_npy(std::string_view bytes);
/// A type that NumPy lacks is widened to float32, int8 or uint8, which hold all its values.
std::string encode_npy(const Tensor& tensor);

std::vector<NamedTensor> decode_npz(std::string_view bytes);
/// A tensor without a name is called `arr_N`, as NumPy does.
std::string encode_npz(std::span<const NamedTensor> tensors);

}  // namespace strop
