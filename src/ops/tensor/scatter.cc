#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "ops/indexing.h"
#include "ops/tensor/addressing.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

using Reduction = Scatter::Reduction;

/// Holds every int64 and uint64, and any sum of them that fits in memory.
__extension__ using WideInteger = __int128;

double multiply(double a, double b) { return a * b; }
WideInteger multiply(WideInteger a, WideInteger b) { return static_cast<uint64_t>(a) * static_cast<uint64_t>(b); }
double divide(double sum, int64_t count) { return sum / static_cast<double>(count); }
WideInteger divide(WideInteger sum, int64_t count) { return sum / count - (sum % count < 0 ? 1 : 0); }

std::vector<WideInteger> wide_integers(const Tensor& tensor) {
  check_memory(tensor.size(), sizeof(WideInteger));
  const Ints values = tensor.to_ints();
  std::vector<WideInteger> wide(values.begin(), values.end());
  if (tensor.dtype() == DType::kU64) {
    for (WideInteger& value : wide) value = static_cast<uint64_t>(value);
  }
  return wide;
}

template <typename Wide>
std::vector<Wide> reduce_runs(Reduction reduction, std::vector<Wide> data, const IndexedRuns& runs,
                              const std::vector<Wide>& updates) {
  Ints counts(reduction == Reduction::kMean ? data.size() : 0, 1);
  auto update = updates.begin();
  for (const int64_t offset : runs.offsets) {
    for (int64_t i = offset; i < offset + runs.length; ++i) {
      const Wide value = *update++;
      if (reduction == Reduction::kMul) {
        data[i] = multiply(data[i], value);
      } else if (reduction == Reduction::kAdd || reduction == Reduction::kMean) {
        data[i] += value;
        if (!counts.empty()) ++counts[i];
      } else if (std::isnan(static_cast<double>(value)) ||
                 (reduction == Reduction::kMax ? value > data[i] : value < data[i])) {
        data[i] = value;
      }
    }
  }
  for (size_t i = 0; i < counts.size(); ++i) data[i] = divide(data[i], counts[i]);
  return data;
}

}  // namespace

Scatter::Scatter(const Node& node)
    : reduction(
          static_cast<Reduction>(node.attributes.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}))) {}

void Scatter::infer_output(Facts in, Fact& y) const {
  require_tensor(in[0]);
  require_same_dtype(in[0], in[2]);
  if (reduction != Reduction::kNone) require_numeric(in[0]);
  y = in[0].type();
}

void Scatter::scatter(const Call& call, const IndexedRuns& runs) const {
  const Tensor& data = call.in[0];
  const Tensor& updates = call.in[2];
  Tensor& y = call.out[0];
  if (reduction == Reduction::kNone) {
    copy_run(data, 0, y, 0, y.size());
    for (int64_t i = 0; i < std::ssize(runs.offsets); ++i) {
      copy_run(updates, i * runs.length, y, runs.offsets[i], runs.length);
    }
  } else if (is_float(y.dtype())) {
    y.assign(reduce_runs(reduction, data.to_doubles(), runs, updates.to_doubles()));
  } else {
    const auto results = reduce_runs(reduction, wide_integers(data), runs, wide_integers(updates));
    y.assign(Ints(results.begin(), results.end()));
  }
}

ScatterElements::ScatterElements(const Node& node) : Scatter(node), axis(node.attributes.integer("axis", 0)) {}

void ScatterElements::infer(Facts in, std::span<Fact> out) const {
  infer_output(in, out[0]);
  check_element_indices(in[0], in[1], axis);
  require_shape(in[2], in[1].dims(), "the updates");
}

void ScatterElements::reference(const Call& call) const {
  scatter(call, element_runs(call.in[0].shape(), call.in[1], axis));
}

void ScatterND::infer(Facts in, std::span<Fact> out) const {
  infer_output(in, out[0]);
  require_shape(in[2], tuple_selection_dims(in[0], in[1], 0), "the updates");
}

void ScatterND::reference(const Call& call) const { scatter(call, tuple_runs(call.in[0].shape(), call.in[1], 0)); }

TensorScatter::TensorScatter(const Node& node)
    : axis(node.attributes.integer("axis", -2)),
      circular(node.attributes.choice("mode", {"linear", "circular"}) == 1) {}

void TensorScatter::infer(Facts in, std::span<Fact> out) const {
  require_same_dtype(in[0], in[1]);
  out[0] = in[0].type();
  Dims dims = in[0].dims();
  const size_t along = resolve_axis(axis, dims.size());
  if (along == 0) fail("the axis must not be the batch axis");
  if (in.has(2)) {
    require_indices(in[2]);
    require_shape(in[2], {dims[0]}, "the write indices");
  }
  require_rank(in[1], dims.size(), "the update");
  if (in[1].dims()[along].lower_bound() > dims[along].upper_bound()) {
    fail("the update {} is longer than the cache {}", describe(in[1]), describe(in[0]));
  }
  dims[along] = in[1].dims()[along];
  require_shape(in[1], dims, "the update");
}

void TensorScatter::check_start(int64_t start, int64_t count, int64_t capacity) const {
  if (start < 0 || (!circular && start > capacity - count)) {
    fail("{} positions from {} do not fit a cache of {}", count, start, capacity);
  }
}

void TensorScatter::reference(const Call& call) const {
  Tensor& y = call.out[0];
  copy_run(call.in[0], 0, y, 0, y.size());
  const auto [outer, capacity, inner] = AxisSplit(y.shape(), resolve_axis(axis, y.rank()));
  const int64_t count = call.in[1].dim(axis);
  const Ints starts = call.in.has(2) ? call.in[2].to_ints() : Ints();
  const int64_t rows_per_sample = outer / y.dim(0);
  for (int64_t o = 0; o < outer; ++o) {
    const int64_t start = starts.empty() ? 0 : starts[o / rows_per_sample];
    check_start(start, count, capacity);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t position = (start % capacity + i) % capacity;
      copy_run(call.in[1], (o * count + i) * inner, y, (o * capacity + position) * inner, inner);
    }
  }
}

void register_scatters(Registry& registry) {
  registry.add<ScatterElements>("Scatter", 9);
  registry.add<ScatterElements>("ScatterElements", 11);
  registry.add<ScatterND>("ScatterND", 11);
  registry.add<TensorScatter>("TensorScatter", 24);
}

}  // namespace strop
