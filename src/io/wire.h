#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"

namespace strop {

/// The bytes are not a protobuf message of the expected kind.
class WireError : public Error {
 public:
  using Error::Error;
};

/// Steps through the fields of a protobuf message. Every accessor checks the wire type.
class FieldReader {
 public:
  explicit FieldReader(std::string_view message) : rest_(message) {}

  bool next();
  uint32_t number() const { return number_; }
  /// The whole field, key included.
  std::string_view encoded() const { return encoded_; }
  bool has_bytes() const;

  int64_t integer() const;
  float real() const;
  std::string_view bytes() const;
  // One occurrence of a repeated field, packed or not.
  void append_integers(Ints& to) const;
  /// The little-endian elements of a field of floats (`width` 4) or doubles (8).
  std::string_view fixed(size_t width) const;

 private:
  void expect(int wire_type) const;

  std::string_view rest_;
  std::string_view encoded_;
  std::string_view payload_;
  uint64_t varint_ = 0;
  uint32_t number_ = 0;
  int wire_type_ = 0;
};

/// The last value of a string or message field, or nothing.
std::string_view find_bytes(std::string_view message, uint32_t number);

using ByteSink = std::function<void(std::string_view)>;

/// A protobuf message being written. It refers to large tensors, whose elements are touched only by `write_to`.
class Message {
 public:
  void add_integer(uint32_t number, int64_t value);
  void add_real(uint32_t number, float value);
  void add_bytes(uint32_t number, std::string_view bytes);
  void add_message(uint32_t number, const Message& message);
  /// The elements as `raw_data` holds them.
  void add_elements(uint32_t number, const Tensor& tensor);
  void add_encoded(std::string_view fields) { bytes_ += fields; }

  size_t size() const { return bytes_.size() + spliced_size_; }
  void write_to(const ByteSink& sink) const;
  std::string to_string() const;

 private:
  struct Splice {
    size_t position;
    Tensor tensor;
  };

  void add_header(uint32_t number, size_t length);

  std::string bytes_;
  std::vector<Splice> splices_;
  size_t spliced_size_ = 0;
};

}  // namespace strop
