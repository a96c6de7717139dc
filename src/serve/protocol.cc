#include "serve/protocol.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "base/cancel.h"
#include "base/limits.h"
#include "base/memory.h"

namespace strop::serve {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are read in place");

constexpr std::pair<std::string_view, DType> kDatatypes[] = {
    {"BOOL", DType::kBool},  {"UINT8", DType::kU8},    {"UINT16", DType::kU16}, {"UINT32", DType::kU32},
    {"UINT64", DType::kU64}, {"INT8", DType::kI8},     {"INT16", DType::kI16},  {"INT32", DType::kI32},
    {"INT64", DType::kI64},  {"FP16", DType::kF16},    {"FP32", DType::kF32},   {"FP64", DType::kF64},
    {"BF16", DType::kBF16},  {"BYTES", DType::kString}};

Tensor strings_from_raw(Shape shape, uint64_t count, std::string_view raw) {
  uint32_t length = 0;
  if (count > raw.size() / sizeof length) fail("{} bytes are too few for {} strings", raw.size(), count);
  check_memory(count, sizeof(std::string));
  std::vector<std::string> strings(count);
  for (std::string& string : strings) {
    if (raw.size() < sizeof length) fail("the data ends before the last of {} strings", count);
    std::memcpy(&length, raw.data(), sizeof length);
    raw.remove_prefix(sizeof length);
    if (length > raw.size()) fail("a string of {} bytes goes past the end of the data", length);
    string = raw.substr(0, length);
    raw.remove_prefix(length);
  }
  if (!raw.empty()) fail("{} bytes follow the last of {} strings", raw.size(), count);
  return Tensor::from_strings(std::move(shape), std::move(strings));
}

}  // namespace

Outcome current_failure() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return {refusal.status(), refusal.what()};
  } catch (const Error& error) {
    return {Status::kInvalid, error.what()};
  } catch (const Cancelled&) {
    return {Status::kUnavailable, "the server is shutting down"};
  } catch (const std::bad_alloc&) {
    return {Status::kUnavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Status::kInternal, error.what()};
  }
}

std::string_view datatype_name(DType dtype) {
  for (const auto& [name, type] : kDatatypes) {
    if (type == dtype) return name;
  }
  return {};
}

DType datatype_named(std::string_view name) {
  for (const auto& [known, type] : kDatatypes) {
    if (known == name) return type;
  }
  fail("'{:.40}' is not a datatype: use BOOL, UINT8 to UINT64, INT8 to INT64, FP16, BF16, FP32, FP64 or BYTES", name);
}

int64_t checked_element_count(const Shape& shape) {
  if (shape.size() > kMaxRank) fail("a shape has at most {} sizes", kMaxRank);
  return element_count(shape);
}

Tensor tensor_from_raw(DType dtype, Shape shape, std::string_view raw, std::shared_ptr<const void> owner) {
  const auto count = static_cast<uint64_t>(checked_element_count(shape));
  if (dtype == DType::kString) return strings_from_raw(std::move(shape), count, raw);
  if (raw.size() % size_of(dtype) != 0 || raw.size() / size_of(dtype) != count) {
    fail("the shape {} has {} elements of {} bytes, but the data has {} bytes", to_string(shape), count, size_of(dtype),
         raw.size());
  }
  if (dtype == DType::kBool && std::ranges::any_of(raw, [](char byte) { return (byte & ~1) != 0; }))
    fail("each byte of BOOL data must be 0 or 1");
  if (count == 0) return {dtype, std::move(shape)};
  return Tensor::borrow(dtype, std::move(shape), raw.data(), std::move(owner));
}

std::string_view raw_of(const Tensor& tensor, std::string& scratch) {
  if (tensor.dtype() != DType::kString) return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
  scratch.clear();
  for (const std::string_view string : tensor.data<std::string_view>()) {
    if (string.size() > std::numeric_limits<uint32_t>::max()) fail("a string is too long for the protocol");
    const auto length = static_cast<uint32_t>(string.size());
    scratch.append(reinterpret_cast<const char*>(&length), sizeof length).append(string);
  }
  return scratch;
}

void check_load_parameter(std::string_view name) {
  if (name == "config" || name.starts_with("file:"))
    refuse(Status::kUnsupported, "models and configurations are loaded only from the repository, not from a request");
}

void check_parameter(std::string_view name, bool is_set) {
  if (!is_set) return;
  const auto lacks = [&](std::string_view what) {
    refuse(Status::kUnsupported, "the parameter '{}' asks for {}, which this server does not support", name, what);
  };
  if (name == "sequence_id" || name == "sequence_start" || name == "sequence_end") lacks("stateful sequences");
  if (name.starts_with("shared_memory_")) lacks("shared memory");
  if (name == "classification") lacks("the top classes in place of the tensor");
}

}  // namespace strop::serve
