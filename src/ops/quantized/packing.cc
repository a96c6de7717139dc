#include <algorithm>
#include <bit>
#include <cstring>

#include "base/cancel.h"
#include "ops/operator.h"
#include "ops/quantized/parts.h"

namespace strop {
namespace {

/// Where the bits of one row lie in a tensor of little-endian words, whose rows may be interleaved.
struct BitRow {
  int64_t byte_of(int64_t bit) const {
    const int64_t byte = bit / 8;
    if (word_bytes == 1) return first_word + byte * word_stride;
    return (first_word + byte / word_bytes * word_stride) * word_bytes + byte % word_bytes;
  }

  uint64_t read(const uint8_t* bytes, int64_t bit, int width) const {
    uint64_t value = 0;
    for (int done = 0; done < width; done += 8 - static_cast<int>((bit + done) % 8)) {
      value |= (uint64_t{bytes[byte_of(bit + done)]} >> ((bit + done) % 8)) << done;
    }
    return value & ((uint64_t{1} << width) - 1);
  }

  void write(uint8_t* bytes, int64_t bit, int width, uint64_t value) const {
    for (int done = 0; done < width; done += 8 - static_cast<int>((bit + done) % 8)) {
      bytes[byte_of(bit + done)] |= static_cast<uint8_t>((value >> done) << ((bit + done) % 8));
    }
  }

  int64_t first_word;
  int64_t word_stride;
  int64_t word_bytes;
};

/// `group_size` codes are the digits of one number in base `radix`, which takes `width` bits.
struct Packing : Operator {
  explicit Packing(const Node& node) : axis(node.attributes.integer("axis", -1)) {
    const Attributes& attributes = node.attributes;
    if (attributes.has("bits")) {
      if (attributes.has("radix") || attributes.has("group_size")) fail("bits excludes radix and group_size");
      const int64_t bits = attributes.get<int64_t>("bits");
      if (bits < 1 || bits > 8) fail("bits is {}, but must be from 1 to 8", bits);
      radix = int64_t{1} << bits;
    } else {
      radix = attributes.get<int64_t>("radix");
      group_size = attributes.get<int64_t>("group_size");
      if (radix < 2 || radix > 256 || group_size < 1) fail("radix must be from 2 to 256, and group_size positive");
    }
    int64_t numbers = 1;
    for (int64_t i = 0; i < group_size; ++i) numbers = checked_mul(numbers, radix);
    width = static_cast<int>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  Dim word_count(const Dim& codes, DType word) const {
    if (word != DType::kU8 && word != DType::kU32) fail("words must be uint8 or uint32, not {}", name_of(word));
    return ceil_div(ceil_div(codes, Dim(group_size)) * width, Dim(bits_of(word)));
  }

  /// Calls `visit(row, bit, first_code, code_stride, code_count)` for each group.
  template <typename Visit>
  void for_each_group(const Tensor& codes, const Tensor& words, const Visit& visit) const {
    const size_t along = resolve_axis(axis, codes.rank());
    const int64_t length = codes.shape()[along];
    const int64_t inner = dense_strides(codes.shape())[along];
    for (int64_t r = 0; r < codes.size() / length; ++r) {
      check_cancelled();
      const int64_t outer = r / inner;
      const BitRow row{outer * words.shape()[along] * inner + r % inner, inner, bits_of(words.dtype()) / 8};
      const int64_t start = outer * length * inner + r % inner;
      for (int64_t first = 0, bit = 0; first < length; first += group_size, bit += width) {
        visit(row, bit, start + first * inner, inner, std::min(group_size, length - first));
      }
    }
  }

  int64_t axis;
  int64_t radix;
  int64_t group_size = 1;
  int width;
};

struct Pack : Packing {
  explicit Pack(const Node& node) : Packing(node), word(dtype_from_onnx(node.attributes.integer("output_type", 2))) {}

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[0], DType::kU8);
    out[0].dtype = word;
    Dims dims = in[0].dims();
    Dim& length = dims[resolve_axis(axis, dims.size())];
    length = word_count(length, word);
    out[0].shape = dims;
  }

  void reference(const Call& call) const override {
    const auto codes = call.in[0].data<uint8_t>();
    auto* bytes = reinterpret_cast<uint8_t*>(call.out[0].mutable_bytes());
    std::memset(bytes, 0, call.out[0].byte_size());
    const auto pack = [&](const BitRow& row, int64_t bit, int64_t first, int64_t stride, int64_t count) {
      uint64_t number = 0;
      for (int64_t i = count; i-- > 0;) {
        const uint8_t code = codes[first + i * stride];
        if (code >= radix) fail("the code {} is not below {}", code, radix);
        number = number * radix + code;
      }
      row.write(bytes, bit, width, number);
    };
    for_each_group(call.in[0], call.out[0], pack);
  }

  DType word;
};

struct Unpack : Packing {
  explicit Unpack(const Node& node) : Packing(node) { sizing_inputs = 1U << 1; }

  void infer(Facts in, std::span<Fact> out) const override {
    require_dtype(in[1], DType::kI64);
    out[0].dtype = DType::kU8;
    require_rank(in[1], 0, "count");
    if (in[0].dtype == DType::kUndefined) throw Unknown{};
    const Dim count = in[1].elements()[0];
    if (count.upper_bound() < 0) fail("count is negative");
    Dims dims = in[0].dims();
    Dim& length = dims[resolve_axis(axis, dims.size())];
    const Dim words = word_count(count, in[0].dtype);
    if (!may_equal(length, words)) {
      fail("{} codes take {} words, but the input is {}", to_string(count), to_string(words), describe(in[0]));
    }
    length = count;
    out[0].shape = dims;
  }

  void reference(const Call& call) const override {
    const auto* bytes = reinterpret_cast<const uint8_t*>(call.in[0].bytes());
    const auto codes = call.out[0].mutable_data<uint8_t>();
    const auto unpack = [&](const BitRow& row, int64_t bit, int64_t first, int64_t stride, int64_t count) {
      uint64_t number = row.read(bytes, bit, width);
      for (int64_t i = 0; i + 1 < group_size; ++i, number /= radix) {
        if (i < count) codes[first + i * stride] = static_cast<uint8_t>(number % radix);
      }
      if (number >= static_cast<uint64_t>(radix))
        fail("a group holds more than {} digits of base {}", group_size, radix);
      if (count == group_size) codes[first + (count - 1) * stride] = static_cast<uint8_t>(number);
    };
    for_each_group(call.out[0], call.in[0], unpack);
  }
};

}  // namespace

void register_packing(Registry& registry) {
  registry.add<Pack>("Pack", 29);
  registry.add<Unpack>("Unpack", 29);
}

}  // namespace strop
