#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace strop {

/// Element types, numbered as in ONNX's `TensorProto.DataType`, and the two containers.
enum class DType : uint8_t {
  kUndefined = 0,
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kString = 8,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBF16 = 16,
  kF8E4M3FN = 17,
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
  kF6E2M3 = 27,
  kF6E3M2 = 28,
  kSequence = 29,
  kMap = 30,
};

/// Fails on a number that ONNX does not give to an element type.
DType dtype_from_onnx(int64_t number);

/// The name that NumPy or ml_dtypes uses, such as `float32` or `int4`.
std::string_view name_of(DType dtype);
/// Bytes of one element in memory. A type under 8 bits takes a byte, with its bits in the low end and the rest zero;
/// a string is a `std::string_view`.
size_t size_of(DType dtype);
/// Bits of one element in a file.
int bits_of(DType dtype);

bool is_float(DType dtype);
bool is_integer(DType dtype);
bool is_signed(DType dtype);
/// Floats, integers and bool: the types that convert to and from `double`.
bool is_numeric(DType dtype);
inline bool is_container(DType dtype) { return dtype == DType::kSequence || dtype == DType::kMap; }

template <typename T>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::kF32;
  if constexpr (std::is_same_v<T, double>) return DType::kF64;
  if constexpr (std::is_same_v<T, bool>) return DType::kBool;
  if constexpr (std::is_same_v<T, int8_t>) return DType::kI8;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kU8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::kI16;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::kU16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::kI32;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::kU32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kI64;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::kU64;
  if constexpr (std::is_same_v<T, std::string_view>) return DType::kString;
  return DType::kUndefined;
}

}  // namespace strop
