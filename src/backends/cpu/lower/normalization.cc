#include "ops/normalization.h"

#include <algorithm>

#include "backends/cpu/chain.h"
#include "backends/cpu/lower/lowerings.h"
#include "ops/reduction.h"

namespace strop::cpu {
namespace {

Ints axes_from(size_t first, size_t end) {
  Ints axes = row_major(end);
  axes.erase(axes.begin(), axes.begin() + static_cast<ptrdiff_t>(first));
  return axes;
}

/// Adds a step that maps each row of input 0, taken over `axes`, to a row of the output, as `map(frame, in, out,
/// length)`.
template <typename Map>
void map_rows(Planner& p, std::string_view kernel, const Ints& axes, std::vector<uint32_t> buffers, const Map& map) {
  View x = p.view(p.input(0));
  const Ints order = with_innermost(x.order(), axes);
  x = p.arranged(x, order);
  const View out = p.allocate(DType::kF32, x.shape, order);
  int64_t length = 1;
  for (const int64_t axis : axes) length *= x.shape[axis];
  const int64_t rows = x.size() / length;
  const int64_t tasks = p.tasks(rows, static_cast<double>(rows) * (60 + 0.4 * static_cast<double>(length)));
  buffers.insert(buffers.end(), {x.buffer, out.buffer});
  p.emit(p.info(kernel), buffers, [=, from = x.address(), to = out.address()](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int) {
      const Share share(rows, tasks, task);
      for (int64_t r = share.begin; r < share.end; ++r)
        map(frame, frame.at(from) + r * length, frame.at(to) + r * length, length);
    });
  });
  p.define(p.output(), out);
}

bool lower_layer_norm(Planner& p, const LayerNorm& op) {
  if (!p.is_float(p.input(0)) || p.wants_outputs_from(1) || !p.is_float(p.output())) return false;
  const Shape shape = p.shape(p.input(0));
  const size_t axis = resolve_axis(op.axis, shape.size());
  const Shape row(shape.begin() + static_cast<ptrdiff_t>(axis), shape.end());
  const auto own_shape = [&](const Value* affine) {
    Shape sizes = p.shape(affine);
    sizes.erase(sizes.begin(), std::find_if(sizes.begin(), sizes.end(), [](int64_t size) { return size != 1; }));
    return sizes;
  };
  for (const Value* affine : {p.input(1), p.input(2)}) {
    if (affine != nullptr && (!p.is_float(affine) || own_shape(affine).size() > row.size())) return false;
  }
  std::vector<uint32_t> buffers;
  const auto as_row = [&](const Value* affine) -> std::optional<Address> {
    if (affine == nullptr) return std::nullopt;
    const View dense =
        p.arranged(p.reshaped(p.view(affine), own_shape(affine)).broadcast_to(row), row_major(row.size()));
    buffers.push_back(dense.buffer);
    return dense.address();
  };
  const std::optional<Address> gain = as_row(p.input(1));
  const std::optional<Address> bias = as_row(p.input(2));
  map_rows(p, "layer-norm", axes_from(axis, shape.size()), buffers,
           [=, &op](const Frame& frame, const float* in, float* out, int64_t length) {
             const Moments moments = frame.kernels.moments(in, length, op.centred);
             frame.kernels.normalise(in, moments.mean, 1 / std::sqrt(moments.variance + op.epsilon), frame.at(gain),
                                     frame.at(bias), out, length);
           });
  return true;
}

bool lower_softmax(Planner& p, const Softmax& op) {
  if (!p.is_float(p.input(0)) || op.kind == Softmax::Kind::kHardmax) return false;
  const size_t rank = p.fact(p.input(0)).rank();
  const size_t axis = resolve_axis(op.axis, rank);
  map_rows(p, "softmax", axes_from(axis, op.through_last_axis ? rank : axis + 1), {},
           [is_log = op.kind == Softmax::Kind::kLog](const Frame& frame, const float* in, float* out, int64_t length) {
             const Kernels& kernels = frame.kernels;
             float peak = 0;
             const float sum = kernels.exponentiate(in, out, length, peak);
             if (is_log) {
               // A near-certain class has a tiny logarithm, which the peak's own term of 1 would round away.
               float* const own_term = sum < 2 ? std::find(out, out + length, 1.0F) : out + length;
               if (own_term != out + length) *own_term = 0;
               const float log_sum =
                   own_term != out + length ? std::log1p(kernels.fold(Fold::kSum, out, length)) : std::log(sum);
               kernels.normalise(in, peak, 1, nullptr, nullptr, out, length);
               kernels.normalise(out, log_sum, 1, nullptr, nullptr, out, length);
             } else {
               kernels.normalise(out, 0, 1 / sum, nullptr, nullptr, out, length);
             }
           });
  return true;
}

bool has_float_inputs(const Planner& p) {
  const auto inputs = p.node().inputs();
  return std::all_of(inputs.begin(), inputs.end(), [&](const Value* v) { return v != nullptr && p.is_float(v); });
}

/// The shape in which `channels` values, for each of `samples`, broadcast against input 0.
Shape per_channel(const Planner& p, int64_t samples, int64_t channels) {
  Shape shape(p.fact(p.input(0)).rank(), 1);
  shape[0] = samples;
  shape[1] = channels;
  return shape;
}

Expr normalised(const Expr& x, const View& mean, const View& factor, const View& bias) {
  return apply(Op::kAdd, apply(Op::kMul, apply(Op::kSub, x, leaf(mean)), leaf(factor)), leaf(bias));
}

/// One step finds each channel's mean and factor. Applying them joins a chain, and so takes the activation along.
bool lower_group_norm(Planner& p, const GroupNorm& op) {
  if (!has_float_inputs(p) || op.affine_by_group || p.fact(p.input(0)).rank() < 2) return false;
  const View x = p.view(p.input(0));
  const View dense = p.arranged(x, row_major(x.rank()));
  const int64_t channels = x.shape[1];
  const int64_t members = op.groups == 0 ? 1 : channels / op.groups;
  const int64_t groups = x.shape[0] * channels / members;
  const int64_t length = x.size() / groups;
  const View gain = p.arranged(p.view(p.input(1)), row_major(1));
  const View means = p.allocate(DType::kF32, per_channel(p, x.shape[0], channels), row_major(x.rank()));
  const View factors = p.allocate(DType::kF32, means.shape, row_major(x.rank()));
  const int64_t tasks = p.tasks(groups, 0.2 * static_cast<double>(x.size()));
  p.emit("moments", {dense.buffer, gain.buffer, means.buffer, factors.buffer},
         [=, epsilon = op.epsilon](const Frame& frame) {
           frame.pool.run(tasks, [&](int64_t task, int) {
             const Share share(groups, tasks, task);
             for (int64_t group = share.begin; group < share.end; ++group) {
               const Moments moments = frame.kernels.moments(frame.at(dense.address()) + group * length, length, true);
               for (int64_t i = group * members; i < (group + 1) * members; ++i) {
                 frame.at(means.address())[i] = moments.mean;
                 frame.at(factors.address())[i] =
                     frame.at(gain.address())[i % channels] / std::sqrt(moments.variance + epsilon);
               }
             }
           });
         });
  define_chain(p, normalised(leaf(x), means, factors, p.reshaped(p.view(p.input(2)), per_channel(p, 1, channels))));
  return true;
}

bool lower_batch_norm(Planner& p, const BatchNorm& op) {
  if (op.training || !has_float_inputs(p) || p.wants_outputs_from(1) || p.fact(p.input(0)).rank() < 2 ||
      p.fact(p.input(1)).rank() != 1)
    return false;
  const Shape shape = per_channel(p, 1, p.shape(p.input(1))[0]);
  const auto parameter = [&](size_t i) { return p.reshaped(p.view(p.input(i)), shape); };
  View factors;
  if (p.fact(p.input(1)).is_constant() && p.fact(p.input(4)).is_constant()) {
    std::vector<double> scales = p.fact(p.input(1)).value.to_doubles();
    const std::vector<double> variances = p.fact(p.input(4)).value.to_doubles();
    for (size_t i = 0; i < scales.size(); ++i) scales[i] /= std::sqrt(variances[i] + op.epsilon);
    factors = p.constant(Tensor::from_doubles(DType::kF32, shape, scales));
  } else {
    const Expr deviations = apply({Op::kSqrt}, {apply(Op::kAdd, leaf(parameter(4)), leaf(p.scalar(op.epsilon)))});
    factors =
        materialise(p, apply(Op::kDiv, leaf(parameter(1)), deviations), DType::kF32, shape, row_major(shape.size()));
  }
  define_chain(
      p, normalised(p.expression(p.input(0), p.fact(p.output()).size().value()), parameter(3), factors, parameter(2)));
  return true;
}

}  // namespace

Lowering find_normalization(const Node& node, Weights& /*weights*/) {
  return first_of({lowering_for(node, lower_layer_norm), lowering_for(node, lower_softmax),
                   lowering_for(node, lower_group_norm), lowering_for(node, lower_batch_norm)});
}

}  // namespace strop::cpu
