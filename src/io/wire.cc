#include "io/wire.h"

#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "io/raw_data.h"

namespace strop {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read in place");

using WireType = protozero::pbf_wire_type;
constexpr int kVarint = static_cast<int>(WireType::varint);
constexpr int kFixed64 = static_cast<int>(WireType::fixed64);
constexpr int kBytes = static_cast<int>(WireType::length_delimited);
constexpr int kFixed32 = static_cast<int>(WireType::fixed32);

constexpr size_t kSmallestSplice = 256;

[[noreturn]] void fail_on(const protozero::exception& cause) {
  if (dynamic_cast<const protozero::end_of_buffer_exception*>(&cause) != nullptr) {
    throw WireError("a field runs past the end of the data");
  }
  throw WireError("the protobuf encoding is invalid");
}

}  // namespace

bool FieldReader::next() {
  if (rest_.empty()) return false;
  try {
    protozero::pbf_reader reader(rest_.data(), rest_.size());
    reader.next();
    number_ = reader.tag();
    wire_type_ = static_cast<int>(reader.wire_type());
    if (wire_type_ == kVarint) {
      varint_ = reader.get_uint64();
    } else if (wire_type_ == kBytes) {
      const protozero::data_view view = reader.get_view();
      payload_ = {view.data(), view.size()};
    } else {
      payload_ = {reader.data().data(), wire_type_ == kFixed32 ? sizeof(float) : sizeof(double)};
      reader.skip();
    }
    encoded_ = rest_.substr(0, rest_.size() - reader.length());
  } catch (const protozero::exception& cause) {
    fail_on(cause);
  }
  rest_.remove_prefix(encoded_.size());
  return true;
}

bool FieldReader::has_bytes() const { return wire_type_ == kBytes; }

void FieldReader::expect(int wire_type) const {
  if (wire_type_ != wire_type) throw WireError(fmt::format("field {} has the wrong encoding", number_));
}

int64_t FieldReader::integer() const {
  expect(kVarint);
  return static_cast<int64_t>(varint_);
}

float FieldReader::real() const {
  expect(kFixed32);
  float value;
  std::memcpy(&value, payload_.data(), sizeof value);
  return value;
}

std::string_view FieldReader::bytes() const {
  expect(kBytes);
  return payload_;
}

void FieldReader::append_integers(Ints& to) const {
  if (!has_bytes()) return to.push_back(integer());
  try {
    const char* end = payload_.data() + payload_.size();
    for (const char* at = payload_.data(); at != end;) to.push_back(protozero::decode_varint(&at, end));
  } catch (const protozero::exception& cause) {
    fail_on(cause);
  }
}

std::string_view FieldReader::fixed(size_t width) const {
  if (!has_bytes()) expect(width == sizeof(float) ? kFixed32 : kFixed64);
  if (payload_.size() % width != 0) throw WireError(fmt::format("field {} ends inside a number", number_));
  return payload_;
}

std::string_view find_bytes(std::string_view message, uint32_t number) {
  std::string_view found;
  for (FieldReader field(message); field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

void Message::add_integer(uint32_t number, int64_t value) { protozero::pbf_writer(bytes_).add_int64(number, value); }

void Message::add_real(uint32_t number, float value) { protozero::pbf_writer(bytes_).add_float(number, value); }

void Message::add_header(uint32_t number, size_t length) {
  protozero::add_varint_to_buffer(&bytes_, number << 3 | kBytes);
  protozero::add_varint_to_buffer(&bytes_, length);
}

void Message::add_bytes(uint32_t number, std::string_view bytes) {
  add_header(number, bytes.size());
  bytes_ += bytes;
}

void Message::add_message(uint32_t number, const Message& message) {
  add_header(number, message.size());
  for (const Splice& splice : message.splices_) splices_.push_back({bytes_.size() + splice.position, splice.tensor});
  bytes_ += message.bytes_;
  spliced_size_ += message.spliced_size_;
}

void Message::add_elements(uint32_t number, const Tensor& tensor) {
  const size_t size = raw_size(tensor.dtype(), tensor.size());
  add_header(number, size);
  if (size < kSmallestSplice) return write_raw(tensor, [&](std::string_view bytes) { bytes_ += bytes; });
  splices_.push_back({bytes_.size(), tensor});
  spliced_size_ += size;
}

void Message::write_to(const ByteSink& sink) const {
  const std::string_view bytes = bytes_;
  size_t done = 0;
  for (const Splice& splice : splices_) {
    sink(bytes.substr(done, splice.position - done));
    write_raw(splice.tensor, sink);
    done = splice.position;
  }
  sink(bytes.substr(done));
}

std::string Message::to_string() const {
  std::string result;
  result.reserve(size());
  write_to([&](std::string_view bytes) { result += bytes; });
  return result;
}

}  // namespace strop
