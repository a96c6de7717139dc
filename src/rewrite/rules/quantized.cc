// Brings quantised models into the forms that the engine has integer kernels for. None of these touches a file.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ops/evaluate.h"
#include "ops/matrix.h"
#include "ops/quantization.h"
#include "rewrite/queries.h"
#include "rewrite/rules/rules.h"

namespace strop {
namespace {

// Up to this depth, products of bytes cannot overflow an int32 sum.
constexpr int64_t kDeepestSum = INT32_MAX / (255 * 255);
// Up to this many taps, they are exact in f32.
constexpr int64_t kMostExactTaps = (1 << 24) / (255 * 255);
constexpr size_t kMostTabulatedNodes = 16;

const std::vector<std::string_view> kDequantize = {"DequantizeLinear"};

Rule engine_rule(std::string_view name, std::string_view description) {
  Rule rule(name, Level::kExtended, description);
  return rule.only_for(Consumer::kEngine).in_stage(Stage::kClean);
}

bool is_byte(DType dtype) { return dtype == DType::kI8 || dtype == DType::kU8; }

/// Whether a node goes between f32 and bytes with one constant scale and zero point.
bool has_one_grid(const Node& node) {
  if (node.as<LinearQuantization>() == nullptr || node.output() == nullptr) return false;
  const auto* quantize = node.as<QuantizeLinear>();
  if (quantize != nullptr && quantize->precision != DType::kUndefined && quantize->precision != DType::kF32)
    return false;
  const Value* codes = quantize != nullptr ? node.output() : node.input(0);
  const Value* floats = quantize != nullptr ? node.input(0) : node.output();
  return is_byte(codes->fact.dtype) && floats->fact.dtype == DType::kF32 && node.input(1)->fact.dtype == DType::kF32 &&
         scalar_of(node.input(1)) && (node.input(2) == nullptr || scalar_of(node.input(2)));
}

/// The node that dequantises `value` on one grid, or null.
const Node* dequantizer_of(const Value* value) {
  const Node* node = value->producer();
  return node != nullptr && node->as<DequantizeLinear>() != nullptr && has_one_grid(*node) ? node : nullptr;
}

double zero_point_of(const Node& node) { return scalar_of(node.input(2)).value_or(0); }

Node& add_own(Patch& p, const char* op_type, std::vector<Value*> inputs, Attributes attributes = {}) {
  return p.add_node(
      {.op_type = op_type, .domain = std::string(kStropDomain), .version = 1, .attributes = std::move(attributes)},
      inputs, 1);
}

Rule unsign_codes() {
  Var x;
  const Pattern codes = whole("QuantizeLinear", {x}).shared();
  return engine_rule("unsign-codes", "Keeps activations as uint8, which the integer kernels take")
      .match(whole(kDequantize, {codes}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        if (m.fact(codes).dtype != DType::kI8 || !has_one_grid(m.node(codes)) || !has_one_grid(m.root()))
          return nullptr;
        const auto shifted = [&](const Node& node, Value* input) {
          Value* zero_point = p.constant(Tensor::scalar(DType::kU8, zero_point_of(node) + 128));
          return p.add(node.op_type, {input, p.constant(node.input(1)->fact.value.reshaped({})), zero_point});
        };
        return shifted(m.root(), shifted(m.node(codes), m[x]));
      });
}

/// Constant weights as codes, with a scale and perhaps a zero point for each output channel or for all.
struct CodedWeights {
  /// `channels` is the axis of the output channels.
  static std::optional<CodedWeights> of(const Node& node, size_t channels) {
    const auto is_settled = [](const Value* input) { return input == nullptr || input->is_constant(); };
    if (!std::ranges::all_of(node.inputs(), is_settled) || !is_byte(node.input(0)->fact.dtype) ||
        node.input(1)->fact.dtype != DType::kF32 || node.output()->fact.dtype != DType::kF32) {
      return std::nullopt;
    }
    const auto& op = *node.as<DequantizeLinear>();
    const Tensor& codes = node.input(0)->fact.value;
    const ScaleLayout::Kind kind = op.layout(codes.shape(), node.input(1)->fact.value.shape()).kind;
    const bool by_channel = kind == ScaleLayout::Kind::kAxis && resolve_axis(op.axis, codes.rank()) == channels;
    if (!(kind == ScaleLayout::Kind::kTensor || by_channel) || codes.size() == 0 ||
        codes.size() / codes.shape()[channels] > kDeepestSum) {
      return std::nullopt;
    }
    return CodedWeights{node.input(0), node.input(2), node.input(1)->fact.value.to_doubles()};
  }

  Value* codes;
  Value* zero_points;
  std::vector<double> scales;
};

/// Whether a convolution's groups are too thin for a product of bytes.
bool is_channelwise(const Node& conv, const Shape& weights) {
  return conv.attributes.integer("group", 1) > 1 && weights[1] % 4 != 0;
}

Value* integer_product(const Match& m, Patch& p, const Node& input, const Node& weights) {
  const Node& product = m.root();
  const auto* gemm = product.as<Gemm>();
  const Shape shape = to_shape(weights.output()->fact.dims());
  const bool is_conv = product.is("Conv");
  if (is_conv ? is_channelwise(product, shape) : shape.size() != 2) return nullptr;
  if (gemm != nullptr && (gemm->alpha != 1 || gemm->beta != 1 || gemm->transpose_a)) return nullptr;
  const bool channels_first = is_conv || (gemm != nullptr && gemm->transpose_b);
  std::optional<CodedWeights> coded = CodedWeights::of(weights, channels_first ? 0 : 1);
  if (!coded || !has_one_grid(input)) return nullptr;

  const auto flat = [&](Value* x) { return x != nullptr ? p.reshape(x, x->fact.size() == 1 ? Ints{} : Ints{-1}) : x; };
  Value* right = channels_first && !is_conv ? p.transpose(coded->codes, {1, 0}) : coded->codes;
  Value* sums = p.add(is_conv ? "ConvInteger" : "MatMulInteger",
                      {input.input(0), right, flat(input.input(2)), flat(coded->zero_points)},
                      is_conv ? product.attributes : Attributes());
  Shape by_channel(shape.size() - 1, 1);
  by_channel[0] = std::ssize(coded->scales);
  for (double& scale : coded->scales) scale *= *scalar_of(input.input(1));
  Value* y = p.add(
      "Mul", {p.cast(sums, DType::kF32), p.constant(Tensor::from_doubles(DType::kF32, by_channel, coded->scales))});
  if (product.input(2) == nullptr) return y;
  by_channel[0] = -1;
  return p.add("Add", {y, is_conv ? p.reshape(product.input(2), by_channel) : product.input(2)});
}

Rule multiply_codes() {
  const Pattern input = whole(kDequantize).shared();
  const Pattern weights = whole(kDequantize).shared();
  return engine_rule("multiply-codes", "Multiplies integers where both operands of a product are dequantised")
      .match(whole({"Conv", "MatMul", "Gemm"}, {input, weights}))
      .replace([=](const Match& m, Patch& p) { return integer_product(m, p, m.node(input), m.node(weights)); });
}

/// Each channel's few products are exact in f32, where the depthwise kernel works.
Rule convolve_channels_in_floats() {
  Var x;
  Const weights, bias;
  const Pattern sums = whole("ConvInteger", {x, weights});
  return engine_rule("convolve-channels-in-floats", "Runs a depthwise integer convolution in f32")
      .match(whole("Cast", {either({op("Add", {sums, bias}), sums})}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Node& conv = m.node(sums);
        const Shape shape = m.fact(weights).value.shape();
        if (m.root().output()->fact.dtype != DType::kF32 || !is_channelwise(conv, shape) ||
            m.fact(weights).value.size() > shape[0] * kMostExactTaps) {
          return nullptr;
        }
        const auto centred = [&](Value* codes, Value* zero_point) {
          Value* one = p.constant(Tensor::scalar(DType::kF32, 1));
          if (zero_point != nullptr) one = p.add("Expand", {one, p.ints(to_shape(zero_point->fact.dims()))});
          return p.add("DequantizeLinear", {codes, one, zero_point}, {{"axis", int64_t{0}}});
        };
        Value* y = p.add("Conv", {centred(m[x], conv.input(2)), centred(m[weights], conv.input(3))}, conv.attributes);
        return m[bias] != nullptr ? p.add("Add", {y, p.cast(m[bias], DType::kF32)}) : y;
      });
}

/// Computes values for all 256 codes of the one tensor of bytes that they follow from, element by element.
class Tabulator {
 public:
  /// Empty if the value depends on anything else.
  Tensor table_of(Value* value) {
    if (value->is_constant()) return scalar_of(value) ? value->fact.value.reshaped({}) : Tensor();
    if (const auto found = tables_.find(value); found != tables_.end()) return found->second;
    const Node* node = value->producer();
    const bool looks_up = node != nullptr && node->as<Lookup>() != nullptr && node->input(1)->is_constant();
    if (is_byte(value->fact.dtype) && !looks_up) return tables_[value] = all_codes(value);
    if (node == nullptr || !(looks_up || has_one_grid(*node) || is_elementwise(*node))) return {};
    return tables_[value] = result_of(*node);
  }

  Tensor result_of(const Node& node) {
    if (++nodes_ > kMostTabulatedNodes) return {};
    std::vector<Tensor> operands;
    for (Value* input : node.inputs()) {
      const bool is_table = node.as<Lookup>() != nullptr && operands.size() == 1;
      operands.push_back(input == nullptr ? Tensor() : is_table ? input->fact.value : table_of(input));
      if (input != nullptr && !operands.back()) return {};
    }
    return evaluate(node, operands)[0];
  }

  Value* source = nullptr;

 private:
  Tensor all_codes(Value* value) {
    if (source != nullptr) return {};
    source = value;
    Tensor codes(value->fact.dtype, {256});
    std::iota(reinterpret_cast<uint8_t*>(codes.mutable_bytes()),
              reinterpret_cast<uint8_t*>(codes.mutable_bytes()) + 256, 0);
    return codes;
  }

  std::unordered_map<const Value*, Tensor> tables_;
  size_t nodes_ = 0;
};

/// It comes after `unsign-codes` has had its turn, which could not see through a table.
Rule tabulate_codes() {
  return engine_rule("tabulate-codes", "Turns an element-wise formula from codes to codes into a table")
      .in_stage(Stage::kFormulas)
      .match(whole("QuantizeLinear"))
      .replace([](const Match& m, Patch& p) -> Value* {
        Tabulator tabulator;
        const Tensor table = has_one_grid(m.root()) ? tabulator.result_of(m.root()) : Tensor();
        if (!table || tabulator.source == nullptr || tabulator.source->fact.rank() != m.root().output()->fact.rank())
          return nullptr;
        if (table.same_bits(tabulator.table_of(tabulator.source))) return tabulator.source;
        return add_own(p, "Lookup", {tabulator.source, p.constant(table)}).output();
      });
}

/// Quantising never changes an order, so it may come before a maximum too.
Rule move_codes() {
  const Pattern moved = whole({"Concat", "MaxPool", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"});
  return engine_rule("move-codes", "Moves codes, where floats would be dequantised, moved and quantised again")
      .in_stage(Stage::kFormulas)
      .match(whole("QuantizeLinear", {moved}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Node& mover = m.node(moved);
        if (!has_one_grid(m.root()) || !(*scalar_of(m.root().input(1)) > 0) || is_read(mover.output(1))) return nullptr;
        if (mover.is("MaxPool") &&
            (m.root().output()->fact.dtype != DType::kU8 || m.fact(moved).dim(1).value() % 4 != 0))
          return nullptr;
        std::vector<Value*> inputs(mover.inputs().begin(), mover.inputs().end());
        const std::span<Value*> data = std::span(inputs).first(mover.is("Concat") ? inputs.size() : 1);
        if (std::ranges::none_of(data, dequantizer_of)) return nullptr;
        for (Value*& part : data) part = p.copy(m.root(), 0, part).output();
        return p.copy(mover, inputs).output();
      });
}

/// `[K, N]` codes of 4 or 8 bits, or their zero points, as unsigned `[N, K]`.
Tensor unsigned_columns(const Tensor& codes) {
  const int bits = bits_of(codes.dtype());
  const auto sign = static_cast<std::byte>(is_signed(codes.dtype()) ? 1 << (bits - 1) : 0);
  const Tensor columns = codes.transposed(Ints{1, 0});
  Tensor result(DType::kU8, columns.shape());
  std::transform(columns.bytes(), columns.bytes() + columns.size(), result.mutable_bytes(),
                 [=](std::byte code) { return (code ^ sign) & static_cast<std::byte>((1 << bits) - 1); });
  return result;
}

Tensor two_to_a_byte(const Tensor& codes) {
  Tensor packed(DType::kU8, {codes.dim(0), codes.dim(1) / 2});
  for (int64_t i = 0; i < packed.size(); ++i)
    packed.mutable_bytes()[i] = codes.bytes()[2 * i] | codes.bytes()[2 * i + 1] << 4;
  return packed;
}

Rule keep_weights_coded() {
  Var x;
  Const codes, scales;
  Optional zero_points(Pattern::Kind::kConstant);
  const Pattern weights = op(kDequantize, {codes, scales, zero_points}).any_attributes();
  return engine_rule("keep-weights-coded",
                     "Multiplies floats by 4-bit or 8-bit weights without widening them in memory")
      .match(op("MatMul", {x, weights}))
      .replace([=](const Match& m, Patch& p) -> Value* {
        const Tensor& stored = m.fact(codes).value;
        if (stored.rank() != 2 || stored.size() == 0 || !is_integer(stored.dtype()) ||
            m.fact(scales).dtype != m.fact(x).dtype) {
          return nullptr;
        }
        const auto& op = m.op<DequantizeLinear>(weights);
        const ScaleLayout::Kind kind = op.layout(stored.shape(), m.fact(scales).value.shape()).kind;
        const bool blocked = kind == ScaleLayout::Kind::kBlocked;
        if (kind != ScaleLayout::Kind::kTensor && resolve_axis(op.axis, 2) != (blocked ? 0 : 1)) return nullptr;
        const int64_t bits = bits_of(stored.dtype());
        const int64_t block_size = blocked ? op.block_size : std::gcd(stored.dim(0), 256);
        if (!CodedMatMul::takes(bits, block_size, stored.dim(0))) return nullptr;
        const Shape blocks = {stored.dim(0) / block_size, stored.dim(1)};
        const auto by_block = [&](const Tensor& values) { return values.broadcast_to(blocks); };
        const Tensor zeros = m[zero_points] != nullptr ? m.fact(zero_points).value : Tensor::zeros(stored.dtype(), {});
        const Tensor columns = unsigned_columns(stored);
        return add_own(p, "CodedMatMul",
                       {m[x], p.constant(bits == 4 ? two_to_a_byte(columns) : columns),
                        p.constant(by_block(m.fact(scales).value).transposed(Ints{1, 0})),
                        p.constant(unsigned_columns(by_block(zeros)))},
                       {{"bits", bits}, {"block_size", block_size}})
            .output();
      });
}

}  // namespace

void add_quantized(Rules& rules) {
  rules.insert(rules.end(), {unsign_codes(), multiply_codes(), keep_weights_coded(), convolve_channels_in_floats(),
                             move_codes(), tabulate_codes()});
}

}  // namespace strop
