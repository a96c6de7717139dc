#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <numeric>

#include "base/error.h"
#include "base/memory.h"
#include "io/numpy.h"
#include "io/raw_data.h"

namespace strop {
namespace {

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode kTypeCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kI8},          {"i2", DType::kI16}, {"i4", DType::kI32},
    {"i8", DType::kI64},       {"u1", DType::kU8},          {"u2", DType::kU16}, {"u4", DType::kU32},
    {"u8", DType::kU64},       {"f2", DType::kF16},         {"f4", DType::kF32}, {"f8", DType::kF64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

struct Header {
  /// Such as `f4` or `U12`.
  std::string_view type;
  bool big_endian = false;
  bool column_major = false;
  Shape shape;
};

std::string_view take(std::string_view& bytes, size_t count) {
  if (bytes.size() < count) fail("its header is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

void skip_any(std::string_view& text, std::string_view characters) {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
}

int64_t take_size(std::string_view& text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || size < 0) fail("its header has an invalid size");
  text.remove_prefix(end - text.data());
  return size;
}

/// The text after `key` in a Python dictionary.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t position = dictionary.find(key);
  if (position == dictionary.npos) fail("its header has no '{}'", key);
  dictionary.remove_prefix(position + key.size());
  skip_any(dictionary, "'\"");
  skip_any(dictionary, ": ");
  return dictionary;
}

/// Leaves `bytes` at the first element.
Header take_header(std::string_view& bytes) {
  if (take(bytes, kNpyMagic.size()) != kNpyMagic) fail("it is not a NumPy array");
  const int version = take(bytes, 2)[0];
  if (version < 1 || version > 3) fail("version {} of the .npy format is not supported", version);
  uint32_t length = 0;
  const std::string_view length_bytes = take(bytes, version == 1 ? 2 : 4);
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view dictionary = take(bytes, length);

  Header header;
  std::string_view type = value_of(dictionary, "descr");
  if (type.starts_with('[')) fail("arrays of records are not supported");
  skip_any(type, "'\"");
  header.big_endian = type.starts_with('>');
  skip_any(type, "<>|=");
  header.type = type.substr(0, type.find_first_of("'\""));
  header.column_major = value_of(dictionary, "fortran_order").starts_with("True");

  std::string_view sizes = value_of(dictionary, "shape");
  for (skip_any(sizes, "( "); !sizes.starts_with(')'); skip_any(sizes, "L, ")) header.shape.push_back(take_size(sizes));
  checked_element_count(header.shape);
  return header;
}

void swap_bytes(std::span<std::byte> bytes, size_t width) {
  for (auto word = bytes.begin(); word != bytes.end(); word += width) std::reverse(word, word + width);
}

// `path` is the standard library's one converter between UTF-8 and UTF-32 that is not deprecated.
std::string to_utf8(std::string_view bytes, bool big_endian) {
  std::u32string text(bytes.size() / sizeof(char32_t), U'\0');
  std::memcpy(text.data(), bytes.data(), bytes.size());
  if (big_endian) swap_bytes(std::as_writable_bytes(std::span(text)), sizeof(char32_t));
  try {
    return std::filesystem::path(text).string();
  } catch (const std::filesystem::filesystem_error&) {
    fail("it holds text that is not valid Unicode");
  }
}

std::u32string to_utf32(std::string_view text) {
  try {
    return std::filesystem::path(text).u32string();
  } catch (const std::filesystem::filesystem_error&) {
    fail("NumPy cannot hold text that is not valid UTF-8; write a .pb file");
  }
}

/// Each string is padded with zeros to one width, in bytes (`S`) or in code points (`U`).
Tensor decode_strings(const Header& header, std::string_view bytes) {
  const bool is_unicode = header.type[0] == 'U';
  std::string_view digits = header.type.substr(1);
  const int64_t width = checked_mul(take_size(digits), is_unicode ? sizeof(char32_t) : 1);
  const int64_t count = element_count(header.shape);
  if (checked_mul(count, width) != std::ssize(bytes)) fail("{} strings do not fill its {} bytes", count, bytes.size());
  check_memory(count, sizeof(std::string) + sizeof(std::string_view));
  std::vector<std::string> strings(count);
  for (std::string& text : strings) {
    const std::string_view padded = take(bytes, width);
    text = is_unicode ? to_utf8(padded, header.big_endian) : std::string(padded);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return Tensor::from_strings(header.shape, std::move(strings));
}

Tensor decode_numbers(const Header& header, std::string_view bytes) {
  if (header.type == "O") fail("it holds Python objects; save an array of numbers or strings");
  const auto known = std::ranges::find(kTypeCodes, header.type, &TypeCode::code);
  if (known == std::end(kTypeCodes)) fail("the NumPy type '{}' is not supported", header.type.substr(0, 16));
  Tensor tensor = read_raw(known->dtype, header.shape, {bytes, nullptr}).owned();
  if (header.big_endian) {
    const size_t parts = header.type[0] == 'c' ? 2 : 1;
    swap_bytes({tensor.mutable_bytes(), tensor.byte_size()}, size_of(tensor.dtype()) / parts);
  }
  return tensor;
}

Tensor decode_elements(const Header& header, std::string_view bytes) {
  const bool is_text = header.type.starts_with('U') || header.type.starts_with('S');
  return is_text ? decode_strings(header, bytes) : decode_numbers(header, bytes);
}

std::string encode_header(std::string_view type, const Shape& shape) {
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string dictionary = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", type, sizes);
  const size_t prefix = kNpyMagic.size() + 4;
  const size_t length = round_up(prefix + dictionary.size() + 1, 64) - prefix;
  dictionary.resize(length - 1, ' ');
  const std::string version_and_length = {1, 0, static_cast<char>(length), static_cast<char>(length >> 8)};
  return std::string(kNpyMagic) + version_and_length + dictionary + '\n';
}

std::string encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> strings;
  size_t width = 1;
  for (const std::string_view text : tensor.data<std::string_view>()) {
    width = std::max(width, strings.emplace_back(to_utf32(text)).size());
  }
  check_memory(strings.size(), width * sizeof(char32_t));
  std::string bytes = encode_header(fmt::format("U{}", width), tensor.shape());
  for (std::u32string& text : strings) {
    bytes.append(reinterpret_cast<const char*>(text.data()), text.size() * sizeof(char32_t));
    bytes.append((width - text.size()) * sizeof(char32_t), '\0');
  }
  return bytes;
}

}  // namespace

Tensor decode_npy(std::string_view bytes) {
  Header header = take_header(bytes);
  if (header.column_major) std::ranges::reverse(header.shape);
  Tensor tensor = decode_elements(header, bytes);
  if (!header.column_major) return tensor;
  Ints reversed_axes(tensor.rank());
  std::iota(reversed_axes.rbegin(), reversed_axes.rend(), 0);
  return tensor.transposed(reversed_axes);
}

NpyRows::NpyRows(std::string_view start) : offset(start.size()) {
  const Header header = take_header(start);
  if (header.shape.empty()) fail("it is a scalar, so it has no rows");
  if (header.column_major && header.shape.size() > 1)
    fail("it is in Fortran order: save numpy.ascontiguousarray of it");
  type = header.type;
  big_endian = header.big_endian;
  shape = header.shape;
  offset -= start.size();
}

Tensor NpyRows::decode(std::string_view bytes, int64_t count) const {
  Header header{.type = type, .big_endian = big_endian, .shape = shape};
  header.shape[0] = count;
  return decode_elements(header, bytes);
}

std::string encode_npy(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!tensor || is_container(dtype)) fail("NumPy's files cannot hold {}; write a .pb file", describe(tensor));
  if (dtype == DType::kString) return encode_strings(tensor);
  const auto known = std::ranges::find(kTypeCodes, dtype, &TypeCode::dtype);
  if (known == std::end(kTypeCodes)) {
    return encode_npy(tensor.cast(is_float(dtype) ? DType::kF32 : is_signed(dtype) ? DType::kI8 : DType::kU8));
  }
  std::string bytes = encode_header(known->code, tensor.shape());
  write_raw(tensor, [&](std::string_view elements) { bytes += elements; });
  return bytes;
}

}  // namespace strop
