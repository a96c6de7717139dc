#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/elementwise.h"
#include "ops/math/facts.h"
#include "ops/math/symbolic.h"
#include "ops/math/wide.h"

namespace strop {

Clip::Clip(const Node& node)
    : low_(node.attributes.number("min", -INFINITY)), high_(node.attributes.number("max", INFINITY)) {}

void Clip::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, 3);
  out[0].dtype = common_dtype(in);
  require_numeric(out[0]);
  if (std::isfinite(low_) || std::isfinite(high_)) require_float(out[0]);
  if (in.has(1)) require_one_element(in[1], "min");
  if (in.has(2)) require_one_element(in[2], "max");
  out[0].shape = in[0].dims();
}

std::pair<double, double> Clip::bounds(Facts in) const {
  return {in.has(1) ? in[1].constant().to_double() : low_, in.has(2) ? in[2].constant().to_double() : high_};
}

void Clip::reference(const Call& call) const {
  const Tensor& x = call.in[0];
  // Not std::clamp, since bounds in the wrong order are defined to give the high one.
  if (is_float(x.dtype())) {
    const double low = call.in.has(1) ? call.in[1].to_double() : low_;
    const double high = call.in.has(2) ? call.in[2].to_double() : high_;
    transform_blocks<double>(x, call.out[0], [=](std::span<double> block) {
      for (double& value : block) value = std::min(std::max(value, low), high);
    });
  } else {
    const int64_t low = call.in.has(1) ? call.in[1].to_int() : lowest_of(x.dtype());
    const int64_t high = call.in.has(2) ? call.in[2].to_int() : highest_of(x.dtype());
    const Less less(x.dtype());
    transform_blocks<int64_t>(x, call.out[0], [=](std::span<int64_t> block) {
      for (int64_t& value : block) value = std::min(std::max(value, low, less), high, less);
    });
  }
}

void Where::infer(Facts in, std::span<Fact> out) const {
  if (in.size() != 3) fail("it takes 3 inputs, but has {}", in.size());
  require_dtype(in[0], DType::kBool);
  out[0].dtype = common_dtype(in, 1);
  out[0].shape = broadcast_inputs(in);
  propagate_symbols(in, 3, out[0], [](const Dims& x) { return select_symbolic(x[0], x[1], x[2]); });
}

void Where::reference(const Call& call) const {
  Tensor& y = call.out[0];
  BroadcastReader conditions(call.in[0], y.shape());
  BroadcastReader when_true(call.in[1], y.shape());
  BroadcastReader when_false(call.in[2], y.shape());
  const size_t size = size_of(y.dtype());
  for_each_block(y.size(), [&](int64_t offset, int64_t count) {
    const std::byte* condition = conditions.next(count);
    const std::byte* chosen = when_true.next(count);
    std::byte* to = y.mutable_bytes() + offset * size;
    std::memcpy(to, when_false.next(count), count * size);
    for (int64_t i = 0; i < count; ++i) {
      if (condition[i] != std::byte{0}) std::memcpy(to + i * size, chosen + i * size, size);
    }
  });
}

}  // namespace strop
