#include "ops/quantization.h"

#include <algorithm>

#include "backends/cpu/chain.h"
#include "backends/cpu/lower/epilogue.h"
#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

bool is_narrow_integer(DType dtype) { return is_integer(dtype) && fits_lanes(dtype) && bits_of(dtype) <= 16; }

/// A scale or a zero point, shaped to broadcast against the data.
Expr parameter(Planner& p, const LinearQuantization& op, size_t input) {
  const View values = p.view(p.input(input));
  Shape shape(p.fact(p.input(0)).rank(), 1);
  if (values.size() > 1) shape[resolve_axis(op.axis, shape.size())] = values.size();
  return leaf(p.reshaped(values, shape));
}

bool has_simple_scales(const Planner& p, const LinearQuantization& op) {
  return p.fact(p.input(1)).dtype == DType::kF32 &&
         op.layout(p.shape(p.input(0)), p.shape(p.input(1))).kind != ScaleLayout::Kind::kBlocked;
}

Expr quantise(const Expr& x, const Expr& scale, const Expr& zero_point, DType dtype) {
  Expr codes = apply({Op::kRound}, {apply(Op::kDiv, x, scale)});
  if (zero_point) codes = apply(Op::kAdd, codes, zero_point);
  const auto levels = static_cast<float>(1 << bits_of(dtype));
  const float lowest = is_signed(dtype) ? -levels / 2 : 0;
  return apply({Op::kSaturate, lowest, lowest + levels - 1}, {codes});
}

/// Defines the node's output as `map(frame, from, to, count)` of the parts of input 0, whatever its layout.
template <typename Map>
void map_to_bytes(Planner& p, std::string_view kernel, double cycles_each, std::vector<uint32_t> buffers,
                  const Map& map) {
  View x = p.view(p.input(0));
  const Ints order = x.order();
  x = p.arranged(x, order);
  const View out = p.allocate(p.fact(p.output()).dtype, x.shape, order);
  const int64_t count = x.size();
  const int64_t tasks = p.tasks(count, cycles_each * static_cast<double>(count));
  buffers.insert(buffers.end(), {x.buffer, out.buffer});
  p.emit(p.info(kernel), buffers,
         [=, from = x.address(), size = size_of(x.dtype), to = out.address()](const Frame& frame) {
           frame.pool.run(tasks, [&](int64_t task, int) {
             const Share share(count, tasks, task);
             map(frame, frame.at<std::byte>(from) + share.begin * size, frame.at<uint8_t>(to) + share.begin,
                 share.size());
           });
         });
  p.define(p.output(), out);
}

bool lower_lookup(Planner& p, const Lookup& /*op*/) {
  const Address table = p.exact(p.input(1)).address();
  if (p.fact(p.input(1)).is_constant() && fuse_lookup(p, table)) return true;
  map_to_bytes(p, "lookup", 0.05, {table.buffer},
               [=](const Frame& frame, const void* from, uint8_t* to, int64_t count) {
                 frame.kernels.look_up(frame.at<uint8_t>(table), static_cast<const uint8_t*>(from), to, count);
               });
  return true;
}

bool lower_quantize(Planner& p, const QuantizeLinear& op) {
  const Fact& x = p.fact(p.input(0));
  const DType dtype = p.fact(p.output()).dtype;
  const bool divides_in_f32 = op.precision == DType::kUndefined || op.precision == DType::kF32;
  if (x.dtype != DType::kF32 || !is_narrow_integer(dtype) || !divides_in_f32 || !has_simple_scales(p, op)) return false;
  if (const std::optional<Grid> grid = grid_of(p, p.node())) {
    if (fuse_quantization(p, *grid)) return true;
    if (p.unstored(p.input(0))) {
      define_chain(p, apply({Op::kToCode, grid->scale, grid->zero}, {p.expression(p.input(0), x.size().value())}));
    } else {
      map_to_bytes(p, "quantize", 0.25, {}, [grid](const Frame& frame, const void* from, uint8_t* to, int64_t count) {
        frame.kernels.quantize(static_cast<const float*>(from), count, *grid, to);
      });
    }
    return true;
  }
  define_chain(p, quantise(p.expression(p.input(0), x.size().value()), parameter(p, op, 1),
                           p.input(2) != nullptr ? parameter(p, op, 2) : nullptr, dtype));
  return true;
}

bool lower_dequantize(Planner& p, const DequantizeLinear& op) {
  const Fact& x = p.fact(p.input(0));
  // f32 lanes cannot subtract from an int32 exactly, but its zero point is 0 in practice.
  const Tensor zero_point = p.input(2) != nullptr ? p.fact(p.input(2)).value : Tensor::scalar(DType::kI32, 0);
  const bool is_exact =
      is_narrow_integer(x.dtype) ||
      (x.dtype == DType::kI32 && zero_point && zero_point.same_bits(Tensor::zeros(x.dtype, zero_point.shape())));
  if (!is_exact || p.fact(p.output()).dtype != DType::kF32 || !has_simple_scales(p, op)) return false;
  if (const std::optional<Grid> grid = grid_of(p, p.node())) {
    if (!fuse_dequantization(p, *grid))
      define_chain(p, apply({Op::kFromCode, grid->scale, grid->zero}, {p.expression(p.input(0), x.size().value())}));
    return true;
  }
  Expr codes = p.expression(p.input(0), x.size().value());
  if (p.input(2) != nullptr) codes = apply(Op::kSub, codes, parameter(p, op, 2));
  define_chain(p, apply(Op::kMul, codes, parameter(p, op, 1)));
  return true;
}

bool lower_dynamic_quantize(Planner& p, const DynamicQuantizeLinear& /*op*/) {
  if (!p.is_float(p.input(0))) return false;
  View x = p.view(p.input(0));
  x = p.arranged(x, x.order());
  const View scale = p.allocate(DType::kF32, {}, {});
  const View zero_point = p.allocate(DType::kU8, {}, {});
  const int64_t count = x.size();
  const int64_t tasks = p.tasks(count, 0.2 * static_cast<double>(count));
  const View ranges = p.allocate(2 * tasks);
  p.emit("range", {x.buffer, scale.buffer, zero_point.buffer, ranges.buffer}, [=](const Frame& frame) {
    float* const lows = frame.at(ranges.address());
    float* const highs = lows + tasks;
    frame.pool.run(tasks, [&](int64_t task, int) {
      const Share share(count, tasks, task);
      lows[task] = highs[task] = 0;
      frame.kernels.widen_range(frame.at(x.address()) + share.begin, share.size(), lows[task], highs[task]);
    });
    const auto parameters =
        DynamicQuantizeLinear::parameters(*std::min_element(lows, highs), *std::max_element(highs, highs + tasks));
    *frame.at(scale.address()) = parameters.scale;
    *frame.at<uint8_t>(zero_point.address()) = parameters.zero_point;
  });
  map_to_bytes(p, "quantize", 0.25, {scale.buffer, zero_point.buffer},
               [step = scale.address(), zero = zero_point.address()](const Frame& frame, const void* from, uint8_t* to,
                                                                     int64_t size) {
                 frame.kernels.quantize(static_cast<const float*>(from), size,
                                        {*frame.at(step), static_cast<float>(*frame.at<uint8_t>(zero))}, to);
               });
  p.define(p.output(1), scale);
  p.define(p.output(2), zero_point);
  return true;
}

}  // namespace

Lowering find_quantization(const Node& node, Weights& /*weights*/) {
  return first_of({lowering_for(node, lower_quantize), lowering_for(node, lower_dequantize),
                   lowering_for(node, lower_dynamic_quantize), lowering_for(node, lower_lookup)});
}

}  // namespace strop::cpu
