// Operators that only back ends see, which work on codes without turning them into floats first.

#include "ops/matrix.h"
#include "ops/quantization.h"

namespace strop {

void Lookup::infer(Facts in, std::span<Fact> out) const {
  for (const size_t i : {0, 1}) {
    if (in[i].dtype != DType::kI8) require_dtype(in[i], DType::kU8);
  }
  out[0].dtype = in[1].dtype;
  out[0].shape = in[0].shape;
  require_shape(in[1], {256}, "the table");
}

void Lookup::reference(const Call& call) const {
  for (int64_t i = 0; i < call.in[0].size(); ++i)
    call.out[0].mutable_bytes()[i] = call.in[1].bytes()[static_cast<uint8_t>(call.in[0].bytes()[i])];
}

CodedMatMul::CodedMatMul(const Node& node)
    : bits(node.attributes.get<int64_t>("bits")), block_size(node.attributes.get<int64_t>("block_size")) {
  if (!takes(bits, block_size, 0)) fail("blocks of {} codes of {} bits are not supported", block_size, bits);
}

void CodedMatMul::infer(Facts in, std::span<Fact> out) const {
  require_float(in[0]);
  require_same_dtype(in[0], in[2]);
  require_dtype(in[1], DType::kU8);
  require_dtype(in[3], DType::kU8);
  out[0].dtype = in[0].dtype;
  require_rank(in[2], 2, "scales");
  const Dim columns = in[2].dim(0);
  const Dim blocks = in[2].dim(1);
  require_shape(in[1], {columns, blocks * Dim(block_size * bits / 8)}, "the codes");
  require_shape(in[3], in[2].dims(), "zero_points");
  out[0].shape = matmul_dims(in[0].dims(), {blocks * Dim(block_size), columns});
}

void CodedMatMul::reference(const Call& call) const {
  const std::span<const uint8_t> codes = call.in[1].data<uint8_t>();
  const std::span<const uint8_t> zero_points = call.in[3].data<uint8_t>();
  const std::vector<double> scales = call.in[2].to_doubles();
  Tensor weights(DType::kF32, {call.in[2].dim(0), call.in[2].dim(1) * block_size});
  const std::span<float> values = weights.mutable_data<float>();
  for (int64_t i = 0; i < weights.size(); ++i) {
    const int code = codes[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
    values[i] = static_cast<float>((code - zero_points[i / block_size]) * scales[i / block_size]);
  }
  call.out[0] = matmul(call.in[0], weights.transposed(Ints{1, 0}));
}

Cost CodedMatMul::cost(Facts in, std::span<const Fact> out) const {
  Cost cost = Operator::cost(in, out);
  cost.flops = cost.matrix_flops =
      2 * static_cast<double>(out[0].size().value()) * static_cast<double>(in[0].dim(-1).value());
  return cost;
}

}  // namespace strop
