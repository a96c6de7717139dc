#include "backends/cpu/lower/epilogue.h"

#include <algorithm>

#include "ops/quantization.h"

namespace strop::cpu {
namespace {

/// Whether `operand`, broadcast to `layout`, has one value for each channel, `step` apart.
bool varies_by_channel(const View& operand, const View& layout, int64_t channels, int64_t step) {
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t stride = layout.strides[axis];
    const bool within_row = stride * layout.shape[axis] <= channels;
    if (layout.shape[axis] > 1 &&
        (operand.strides[axis] != (within_row ? stride * step : 0) || (!within_row && stride % channels != 0)))
      return false;
  }
  return true;
}

View vector_at(const View& start, int64_t count, int64_t step) {
  return {start.buffer, start.offset, start.dtype, {count}, {step}};
}

/// The producer of input `i`, if its epilogue has room for more arithmetic.
std::pair<std::shared_ptr<Producer>, View> open_producer(const Planner& p, size_t i) {
  auto found = p.pending(p.input(i));
  const bool is_closed =
      found.first && found.first->destination.rescaling && found.first->destination.rescaling->output_grid;
  return is_closed ? decltype(found)() : found;
}

/// Whether nothing but a scale and a bias has been applied.
bool is_linear(const Destination& to) {
  return !to.residual && to.activation.op == Op::kCopy && !(to.rescaling && to.rescaling->rounding);
}

bool fuse_bias(Planner& p, Destination& to, const View& addend) {
  std::optional<Address>& bias = to.rescaling ? to.scaled_bias : to.bias;
  if (!bias) {
    bias = addend.address();
    return true;
  }
  // Integer sums start from what their zero point adds.
  const Tensor* first = p.known(bias->buffer);
  const Tensor* second = p.known(addend.buffer);
  if (addend.dtype != DType::kI32 || first == nullptr || second == nullptr) return false;
  Ints sums = second->strided({to.channels}, Ints{1}, addend.offset).to_ints();
  const std::span<const int32_t> start = first->data<int32_t>().subspan(bias->bytes / sizeof(int32_t));
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = static_cast<int32_t>(sums[i] + start[i]);
  bias = p.constant(Tensor::from_ints(DType::kI32, {to.channels}, sums)).address();
  return true;
}

bool take_residual(Destination& to, const View& layout, const View& residual) {
  const std::optional<int64_t> stride = row_stride_into(layout, to.channels, residual);
  if (!stride) return false;
  to.residual = residual.address();
  to.residual_stride = *stride;
  return true;
}

/// A residual that is yet to be dequantised is read as codes.
bool fuse_coded_residual(Planner& p, Producer& producer, const View& layout, const Value* residual) {
  const Node* source = residual->producer();
  if (!producer.can_rescale || !p.unstored(residual) || source->as<DequantizeLinear>() == nullptr) return false;
  const std::optional<Grid> grid = grid_of(p, *source);
  if (!grid || p.unstored(source->input(0))) return false;
  const View codes = p.stored(source->input(0)).broadcast_to(layout.shape);
  Destination& to = producer.destination;
  if (!take_residual(to, layout, codes)) return false;
  if (!to.rescaling) to.rescaling.emplace();
  to.rescaling->residual_grid = grid;
  absorb(producer.info, {.origins = source->origins});
  return true;
}

float code_of(float value, const Grid& grid) {
  return std::clamp(std::nearbyint(value / grid.scale) + grid.zero, grid.low, grid.high);
}

}  // namespace

std::optional<Grid> grid_of(const Planner& p, const Node& node) {
  const bool quantizes = node.as<QuantizeLinear>() != nullptr;
  if (p.fact(quantizes ? node.output() : node.input(0)).dtype != DType::kU8 ||
      p.fact(quantizes ? node.input(0) : node.output()).dtype != DType::kF32) {
    return std::nullopt;
  }
  const Tensor& scale = p.fact(node.input(1)).value;
  const Tensor zero = node.input(2) != nullptr ? p.fact(node.input(2)).value : Tensor::scalar(DType::kU8, 0);
  if (scale.dtype() != DType::kF32 || scale.size() != 1 || zero.size() != 1) return std::nullopt;
  const auto step = static_cast<float>(scale.to_double());
  if (!(step > 1e-30F && step < 1e30F)) return std::nullopt;
  return Grid{step, static_cast<float>(zero.to_double())};
}

bool fuse_activation(Planner& p, const Function& function) {
  const auto [producer, layout] = open_producer(p, 0);
  if (!producer || producer->destination.activation.op != Op::kCopy || !p.is_float(p.output())) return false;
  producer->destination.activation = function;
  return p.fuse(producer, layout);
}

bool fuse_addition(Planner& p, size_t product, size_t other) {
  const auto [producer, layout] = open_producer(p, product);
  if (!producer || producer->destination.residual || layout.shape != p.shape(p.output())) return false;
  Destination& to = producer->destination;
  if (!fuse_coded_residual(p, *producer, layout, p.input(other))) {
    const View addend = p.view(p.input(other)).broadcast_to(layout.shape);
    if (is_linear(to) && varies_by_channel(addend, layout, to.channels, 1) && fuse_bias(p, to, addend))
      return p.fuse(producer, layout);
    if (layout.dtype != DType::kF32 || !take_residual(to, layout, addend)) return false;
  }
  to.residual_last = to.activation.op != Op::kCopy;
  return p.fuse(producer, layout);
}

bool fuse_cast(Planner& p) {
  const auto [producer, layout] = open_producer(p, 0);
  if (!producer || !producer->can_rescale || layout.dtype != DType::kI32) return false;
  producer->destination.rescaling = {.from_integers = true};
  return p.fuse(producer, layout);
}

bool fuse_scales(Planner& p, size_t product, size_t other) {
  const auto [producer, layout] = open_producer(p, product);
  if (!producer || layout.shape != p.shape(p.output()) || layout.dtype != DType::kF32) return false;
  Destination& to = producer->destination;
  if (!to.rescaling || !is_linear(to) || to.scales || to.scaled_bias) return false;
  const View factors = p.view(p.input(other)).broadcast_to(layout.shape);
  for (const int64_t step : {1, 0}) {
    if (!varies_by_channel(factors, layout, to.channels, step)) continue;
    to.scales = p.arranged(vector_at(factors, to.channels, step), Ints{0}).address();
    return p.fuse(producer, layout);
  }
  return false;
}

bool fuse_quantization(Planner& p, const Grid& grid) {
  const auto [producer, layout] = open_producer(p, 0);
  if (!producer || !producer->can_rescale) return false;
  Destination& to = producer->destination;
  if (!to.rescaling) to.rescaling.emplace();
  to.rescaling->output_grid = grid;
  // A clamp just before only narrows the range of the codes.
  if (to.activation.op == Op::kClamp && !to.residual_last && to.activation.alpha <= to.activation.beta) {
    to.rescaling->output_grid->low = code_of(to.activation.alpha, grid);
    to.rescaling->output_grid->high = code_of(to.activation.beta, grid);
    to.activation = {};
  }
  return p.fuse(producer, layout);
}

bool fuse_dequantization(Planner& p, const Grid& grid) {
  const auto [producer, layout] = p.pending(p.input(0));
  if (!producer) return false;
  Destination& to = producer->destination;
  if (to.table) {
    to.rescaling->table_grid = grid;
    return p.fuse(producer, layout);
  }
  if (!is_linear(to) || to.rescaling->output_grid->zero != grid.zero) return false;
  to.rescaling->rounding = std::exchange(to.rescaling->output_grid, std::nullopt);
  to.rescaling->rounded_step = grid.scale;
  return p.fuse(producer, layout);
}

bool fuse_lookup(Planner& p, Address table) {
  const auto [producer, layout] = p.pending(p.input(0));
  if (!producer || producer->destination.table || p.fact(p.output()).dtype != DType::kU8) return false;
  producer->destination.table = table;
  return p.fuse(producer, layout);
}

}  // namespace strop::cpu
