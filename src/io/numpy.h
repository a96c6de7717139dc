#pragma once

#include <functional>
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

/// Where the rows of a `.npy` lie, for reading a large one part by part.
struct NpyRows {
  /// Takes the start of the file. Fails on a scalar, and on an array in Fortran order.
  explicit NpyRows(std::string_view start);
  /// Decodes `count` rows from their bytes.
  Tensor decode(std::string_view bytes, int64_t count) const;

  std::string type;
  bool big_endian = false;
  Shape shape;
  size_t offset = 0;
};

/// Passes each array of a `.npz` file to `receive` as the bytes of a `.npy`, part by part.
void stream_npz(const std::string& path, const std::function<void(const std::string&, std::string_view)>& receive);

std::vector<NamedTensor> decode_npz(std::string_view bytes);
/// A tensor without a name is called `arr_N`, as NumPy does.
std::string encode_npz(std::span<const NamedTensor> tensors);

}  // namespace strop
