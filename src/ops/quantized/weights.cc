// Float operators whose weights are stored as blocks of narrow codes.

#include <array>

#include "ops/composite.h"
#include "ops/quantization.h"
#include "ops/quantized/formulas.h"
#include "ops/quantized/parts.h"

namespace strop {
namespace {

int64_t positive(const Node& node, std::string_view name) {
  const int64_t value = node.attributes.get<int64_t>(name);
  if (value < 1 || value > INT32_MAX) fail("{} is {}, which is out of range", name, value);
  return value;
}

int64_t code_bits(const Node& node) {
  const int64_t bits = node.attributes.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits is {}, but must be 2, 4 or 8", bits);
  return bits;
}

/// The first `count` codes of each row of bytes.
Value* unpack(Builder& b, Value* bytes, int64_t bits, int64_t count) {
  require_dtype(bytes->fact, DType::kU8);
  return bits == 8 ? bytes : b.add("Unpack", {bytes, index_constant(b, count)}, {{"bits", bits}});
}

/// `x` in `shape`, whichever shape with as many elements the file gave it.
Value* arranged(Builder& b, Value* x, const Shape& shape, std::string_view what) {
  if (!may_equal(x->fact.size(), element_count(shape))) {
    fail("{} must have the elements of {}, but is {}", what, to_string(shape), describe(x->fact));
  }
  return b.reshape(x, shape);
}

Value* dequantize_blocks(Builder& b, Value* codes, Value* scales, Value* zero_points, int64_t axis, int64_t size) {
  return b.add("DequantizeLinear", {codes, scales, zero_points}, {{"axis", axis}, {"block_size", size}});
}

/// Unsigned codes without zero points are centred on the middle of their range.
Value* middle_codes(Builder& b, Value* scales, int64_t bits) {
  return b.add("Expand", {b.constant(Tensor::scalar(DType::kU8, 1 << (bits - 1))), b.add("Shape", {scales})});
}

/// `accuracy_level` only permits a coarser product than this one, so it needs no reading.
struct MatMulNBits : Composite {
  explicit MatMulNBits(const Node& node)
      : depth(positive(node, "K")),
        columns(positive(node, "N")),
        block_size(positive(node, "block_size")),
        bits(code_bits(node)) {
    if (block_size % 8 != 0) fail("block_size is {}, but must be a multiple of 8", block_size);
    if (node.attributes.flag("weight_prepacked")) fail("weights that are packed for one device are not supported");
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    Value* y = stays_coded(in) ? coded_product(b, in) : b.add("MatMul", {in[0], weights(b, in)});
    if (in.optional(5) == nullptr) return {y};
    require_shape(in[5]->fact, {columns}, "the bias");
    return {b.add("Add", {y, in[5]})};
  }

  bool stays_coded(Arguments in) const {
    return CodedMatMul::takes(bits, block_size, depth) && in.optional(4) == nullptr &&
           (in.optional(3) == nullptr || in[3]->fact.dtype == DType::kU8);
  }

  Value* coded_product(Builder& b, Arguments in) const {
    const int64_t blocks = depth / block_size;
    Value* scales = arranged(b, in[2], {columns, blocks}, "scales");
    Value* const inputs[] = {in[0], arranged(b, in[1], {columns, depth * bits / 8}, "B"), scales,
                             in.optional(3) != nullptr ? zero_points(b, in[3], blocks) : middle_codes(b, scales, bits)};
    return b
        .add_node({.op_type = "CodedMatMul",
                   .domain = std::string(kStropDomain),
                   .version = 1,
                   .attributes = {{"bits", bits}, {"block_size", block_size}}},
                  inputs, 1)
        .output();
  }

  /// As `[K, N]`.
  Value* weights(Builder& b, Arguments in) const {
    const int64_t blocks = ceil_div(depth, block_size);
    const int64_t padded = blocks * block_size;
    Value* codes = unpack(b, arranged(b, in[1], {columns, padded * bits / 8}, "B"), bits, padded);
    if (padded != depth) codes = b.slice(codes, {0}, {depth}, {1});
    codes = b.transpose(codes, {1, 0});
    Value* scales = b.transpose(arranged(b, in[2], {columns, blocks}, "scales"), {1, 0});
    Value* zeros =
        in.optional(3) != nullptr ? b.transpose(zero_points(b, in[3], blocks), {1, 0}) : middle_codes(b, scales, bits);
    Value* groups = in.optional(4);
    if (groups == nullptr && zeros->fact.dtype == DType::kU8) {
      return dequantize_blocks(b, codes, scales, zeros, 0, block_size);
    }
    if (groups != nullptr) {
      groups = b.slice(groups, {0}, {depth}, {0});
      require_shape(groups->fact, {depth}, "g_idx");
    } else {
      Value* rows = b.add("Range", {index_constant(b, 0), index_constant(b, depth), index_constant(b, 1)});
      groups = b.add("Div", {rows, index_constant(b, block_size)});
    }
    const DType dtype = scales->fact.dtype;
    Value* centred = b.add("Sub", {b.cast(codes, dtype), b.add("Gather", {b.cast(zeros, dtype), groups})});
    return b.add("Mul", {centred, b.add("Gather", {scales, groups})});
  }

  Value* zero_points(Builder& b, Value* stored, int64_t blocks) const {
    if (is_float(stored->fact.dtype)) return arranged(b, stored, {columns, blocks}, "zero_points");
    if (stored->fact.dtype == DType::kUndefined) throw Unknown{};
    return unpack(b, arranged(b, stored, {columns, ceil_div(blocks * bits, 8)}, "zero_points"), bits, blocks);
  }

  int64_t depth;
  int64_t columns;
  int64_t block_size;
  int64_t bits;
};

// The two code books of bitsandbytes: a 4-bit float, and the quantiles of a normal distribution.
constexpr std::array<double, 16> kFloat4 = {0,    1. / 192,  2. / 3,  1,  1. / 3,  0.5,  1. / 6,  0.25,
                                            -0.0, -1. / 192, -2. / 3, -1, -1. / 3, -0.5, -1. / 6, -0.25};
// clang-format off
constexpr std::array<double, 16> kNormalFloat4 = {
    -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1};
// clang-format on

struct MatMulBnb4 : Composite {
  explicit MatMulBnb4(const Node& node)
      : depth(positive(node, "K")),
        columns(positive(node, "N")),
        block_size(positive(node, "block_size")),
        code_book(node.attributes.get<int64_t>("quant_type")),
        transposed(node.attributes.flag("transB", true)) {
    if (code_book != 0 && code_book != 1) fail("quant_type is {}, but must be 0 or 1", code_book);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const int64_t count = depth * columns;
    const int64_t blocks = ceil_div(count, block_size);
    Value* pairs = unpack(b, arranged(b, in[1], {ceil_div(count, 2), 1}, "B"), 4, 2);
    Value* codes = b.reshape(b.add("Gather", {pairs, b.ints({1, 0})}, {{"axis", int64_t{1}}}), {-1});  // High first.
    Value* book = b.constant(Tensor::from_doubles(DType::kF32, {16}, code_book == 0 ? kFloat4 : kNormalFloat4));
    Value* values = b.add("Gather", {b.cast(book, in[2]->fact.dtype), b.cast(codes, DType::kI32)});
    Value* scales = b.add("Expand", {arranged(b, in[2], {blocks, 1}, "absmax"), b.ints({blocks, block_size})});
    const auto matrix = [&](Value* x) {
      return b.reshape(b.slice(b.reshape(x, {-1}), {0}, {count}, {0}), {columns, depth});
    };
    Value* weights = b.add("Mul", {matrix(values), matrix(scales)});
    return {b.add("MatMul", {in[0], transposed ? b.transpose(weights, {1, 0}) : weights})};
  }

  int64_t depth;
  int64_t columns;
  int64_t block_size;
  int64_t code_book;
  bool transposed;
};

struct GatherBlockQuantized : Composite {
  explicit GatherBlockQuantized(const Node& node)
      : gather_axis(node.attributes.integer("gather_axis", 0)),
        quantize_axis(node.attributes.integer("quantize_axis", 1)),
        block_size(node.attributes.integer("block_size", 128)),
        bits(code_bits(node)) {
    if (block_size < 0) fail("block_size is {}, which is negative", block_size);
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    const Fact& data = in[0]->fact;
    const auto rank = static_cast<int64_t>(data.rank());
    const auto gathered = static_cast<int64_t>(resolve_axis(gather_axis, rank));
    const auto blocked = static_cast<int64_t>(resolve_axis(quantize_axis, rank));
    if (data.dtype == DType::kUndefined) throw Unknown{};
    const bool packed = data.dtype == DType::kU8 && bits < 8;
    if (packed && (blocked != rank - 1 || gathered == blocked)) {
      fail("packed codes must be in blocks along the last axis, and be gathered along another");
    }
    Shape shape = to_shape(data.dims());
    if (packed) shape.back() = checked_mul(shape.back(), 8 / bits);
    const int64_t size = block_size > 0 ? block_size : std::max<int64_t>(shape[blocked], 1);
    Dims scale_dims = to_dims(shape);
    scale_dims[blocked] = ceil_div(scale_dims[blocked], Dim(size));
    require_rank(in[2]->fact, rank, "scales");
    require_broadcasts_to(in[2]->fact, scale_dims, "scales");
    Value* all_scales = in[2];
    if (all_scales->fact.dims() != scale_dims) all_scales = b.add("Expand", {in[2], b.ints(to_shape(scale_dims))});

    const auto dequantize = [&](Value* codes, Value* scales, Value* zeros, int64_t axis) {
      if (packed) codes = unpack(b, codes, bits, shape.back());
      if (packed && zeros != nullptr) zeros = unpack(b, zeros, bits, scale_dims.back().value());
      if (data.dtype == DType::kU8 && zeros == nullptr) zeros = middle_codes(b, scales, bits);
      return dequantize_blocks(b, codes, scales, zeros, axis, size);
    };
    require_integer(in[1]->fact);
    Value* indices = b.cast(in[1], DType::kI64);
    Value* clamped =
        b.add("Clip", {indices, index_constant(b, -shape[gathered]), index_constant(b, shape[gathered] - 1)});
    const auto gather = [&](Value* x) { return x ? b.add("Gather", {x, clamped}, {{"axis", gathered}}) : nullptr; };
    // Only the rows that are asked for are dequantised, unless gathering would break up the blocks.
    const int64_t shift = blocked > gathered ? std::ssize(indices->fact.dims()) - 1 : 0;
    Value* y = gathered == blocked
                   ? gather(dequantize(in[0], all_scales, in.optional(3), blocked))
                   : dequantize(gather(in[0]), gather(all_scales), gather(in.optional(3)), blocked + shift);
    // The operator gives zeros for an index that is out of range.
    Value* in_range = b.add("Equal", {indices, clamped});
    for (int64_t axis = gathered + 1; axis < rank; ++axis) in_range = b.unsqueeze(in_range, {-1});
    return {b.add("Where", {in_range, y, b.scalar_like(y, 0)})};
  }

  int64_t gather_axis;
  int64_t quantize_axis;
  int64_t block_size;
  int64_t bits;
};

}  // namespace

void register_quantized_weights(Registry& registry) {
  registry.add<MatMulNBits>("MatMulNBits", 1, kMicrosoftDomain);
  registry.add<MatMulBnb4>("MatMulBnb4", 1, kMicrosoftDomain);
  registry.add<GatherBlockQuantized>("GatherBlockQuantized", 1, kMicrosoftDomain);
}

}  // namespace strop
