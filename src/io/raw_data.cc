#include "io/raw_data.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace strop {
namespace {

bool is_packed(DType dtype) { return dtype != DType::kBool && bits_of(dtype) < 8; }

Tensor unpack(DType dtype, Shape shape, std::string_view bytes) {
  Tensor tensor(dtype, std::move(shape));
  const int bits = bits_of(dtype);
  const char* next = bytes.data();
  unsigned window = 0;
  int held = 0;
  for (std::byte& element : std::span(tensor.mutable_bytes(), tensor.size())) {
    if (held < bits) {
      window |= static_cast<uint8_t>(*next++) << held;
      held += 8;
    }
    element = static_cast<std::byte>(window & ((1 << bits) - 1));
    window >>= bits;
    held -= bits;
  }
  return tensor;
}

std::string pack(std::string_view elements, int bits) {
  std::string bytes;
  unsigned window = 0;
  int held = 0;
  for (const char element : elements) {
    window |= (element & ((1 << bits) - 1)) << held;
    held += bits;
    if (held >= 8) {
      bytes += static_cast<char>(window);
      window >>= 8;
      held -= 8;
    }
  }
  if (held > 0) bytes += static_cast<char>(window);
  return bytes;
}

}  // namespace

size_t raw_size(DType dtype, int64_t count) {
  if (!is_packed(dtype)) return checked_mul(count, size_of(dtype));
  return checked_add(checked_mul(count, bits_of(dtype)), 7) / 8;
}

int64_t checked_element_count(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("it has {} axes, and the limit is {}", shape.size(), kMaxRank);
  return element_count(shape);
}

Tensor read_raw(DType dtype, Shape shape, const SharedBytes& bytes) {
  if (dtype == DType::kString) fail("strings cannot be stored as raw bytes");
  const size_t needed = raw_size(dtype, checked_element_count(shape));
  if (bytes.view.size() != needed) {
    fail("{}{} needs {} bytes, but there are {}", name_of(dtype), to_string(shape), needed, bytes.view.size());
  }
  if (needed == 0) return Tensor(dtype, std::move(shape));
  if (is_packed(dtype)) return unpack(dtype, std::move(shape), bytes.view);
  if (dtype == DType::kBool && std::ranges::any_of(bytes.view, [](uint8_t byte) { return byte > 1; })) {
    Tensor tensor(dtype, std::move(shape));
    std::ranges::transform(bytes.view, tensor.mutable_data<bool>().begin(), [](char byte) { return byte != 0; });
    return tensor;
  }
  return Tensor::borrow(dtype, std::move(shape), bytes.view.data(), bytes.owner);
}

void write_raw(const Tensor& tensor, const std::function<void(std::string_view)>& sink) {
  const std::string_view elements(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  if (!is_packed(tensor.dtype())) return sink(elements);
  constexpr size_t kChunk = 1 << 20;  // A whole number of bytes at any width.
  for (size_t i = 0; i < elements.size(); i += kChunk) sink(pack(elements.substr(i, kChunk), bits_of(tensor.dtype())));
}

}  // namespace strop
