#include "base/dtype.h"

#include <array>

#include "base/error.h"

namespace strop {
namespace {

enum class Kind : uint8_t { kOther, kFloat, kSigned, kUnsigned, kBool };

struct Traits {
  std::string_view name;
  int bits;
  Kind kind;
};

constexpr std::array<Traits, 31> kTraits = {{
    {"undefined", 0, Kind::kOther},
    {"float32", 32, Kind::kFloat},
    {"uint8", 8, Kind::kUnsigned},
    {"int8", 8, Kind::kSigned},
    {"uint16", 16, Kind::kUnsigned},
    {"int16", 16, Kind::kSigned},
    {"int32", 32, Kind::kSigned},
    {"int64", 64, Kind::kSigned},
    {"string", 8 * sizeof(std::string_view), Kind::kOther},
    {"bool", 8, Kind::kBool},
    {"float16", 16, Kind::kFloat},
    {"float64", 64, Kind::kFloat},
    {"uint32", 32, Kind::kUnsigned},
    {"uint64", 64, Kind::kUnsigned},
    {"complex64", 64, Kind::kOther},
    {"complex128", 128, Kind::kOther},
    {"bfloat16", 16, Kind::kFloat},
    {"float8_e4m3fn", 8, Kind::kFloat},
    {"float8_e4m3fnuz", 8, Kind::kFloat},
    {"float8_e5m2", 8, Kind::kFloat},
    {"float8_e5m2fnuz", 8, Kind::kFloat},
    {"uint4", 4, Kind::kUnsigned},
    {"int4", 4, Kind::kSigned},
    {"float4_e2m1fn", 4, Kind::kFloat},
    {"float8_e8m0fnu", 8, Kind::kFloat},
    {"uint2", 2, Kind::kUnsigned},
    {"int2", 2, Kind::kSigned},
    {"float6_e2m3fn", 6, Kind::kFloat},
    {"float6_e3m2fn", 6, Kind::kFloat},
    {"sequence", 0, Kind::kOther},
    {"map", 0, Kind::kOther},
}};

const Traits& traits(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

}  // namespace

DType dtype_from_onnx(int64_t number) {
  if (number <= 0 || number >= static_cast<int64_t>(DType::kSequence)) fail("{} is not an ONNX element type", number);
  return static_cast<DType>(number);
}

std::string_view name_of(DType dtype) { return traits(dtype).name; }
size_t size_of(DType dtype) { return (traits(dtype).bits + 7) / 8; }
int bits_of(DType dtype) { return traits(dtype).bits; }

bool is_float(DType dtype) { return traits(dtype).kind == Kind::kFloat; }
bool is_integer(DType dtype) { return traits(dtype).kind == Kind::kSigned || traits(dtype).kind == Kind::kUnsigned; }
bool is_signed(DType dtype) { return traits(dtype).kind == Kind::kSigned || is_float(dtype); }
bool is_numeric(DType dtype) { return traits(dtype).kind != Kind::kOther; }

}  // namespace strop
