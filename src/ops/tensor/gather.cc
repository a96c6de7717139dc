#include <utility>

#include "base/memory.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/tensor/addressing.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

void gather_runs(const Tensor& data, const IndexedRuns& runs, Tensor& y) {
  for (int64_t i = 0; i < std::ssize(runs.offsets); ++i) {
    copy_run(data, runs.offsets[i], y, i * runs.length, runs.length);
  }
}

}  // namespace

GatherElements::GatherElements(const Node& node) : axis(node.attributes.integer("axis", 0)) {}

void GatherElements::infer(Facts in, std::span<Fact> out) const {
  out[0].dtype = in[0].dtype;
  out[0].shape = in[1].shape;
  check_element_indices(in[0], in[1], axis);
}

void GatherElements::reference(const Call& call) const {
  gather_runs(call.in[0], element_runs(call.in[0].shape(), call.in[1], axis), call.out[0]);
}

GatherND::GatherND(const Node& node) : batch_axes(node.attributes.integer("batch_dims", 0)) {}

void GatherND::infer(Facts in, std::span<Fact> out) const {
  out[0].dtype = in[0].dtype;
  out[0].shape = tuple_selection_dims(in[0], in[1], batch_axes);
}

void GatherND::reference(const Call& call) const {
  gather_runs(call.in[0], tuple_runs(call.in[0].shape(), call.in[1], batch_axes), call.out[0]);
}

void check_element_indices(const Fact& data, const Fact& indices, int64_t axis) {
  require_tensor(data);
  require_indices(indices);
  require_rank(indices, data.rank(), "the indices");
  const size_t along = resolve_axis(axis, data.rank());
  for (size_t i = 0; i < data.rank(); ++i) {
    if (i != along && indices.dims()[i].lower_bound() > data.dims()[i].upper_bound()) {
      fail("the indices {} are longer than the data {} on axis {}", describe(indices), describe(data), i);
    }
  }
}

IndexedRuns element_runs(const Shape& data, const Tensor& indices, int64_t axis) {
  const size_t along = resolve_axis(axis, data.size());
  Ints strides = dense_strides(data);
  const int64_t stride = std::exchange(strides[along], 0);
  IndexedRuns runs{indices.to_ints()};
  Ints position(data.size());
  for (int64_t& offset : runs.offsets) {
    offset = resolve_index(offset, data[along]) * stride + offset_of(position, strides);
    next_index(position, indices.shape());
  }
  return runs;
}

Dims tuple_selection_dims(const Fact& data, const Fact& indices, int64_t batch_axes) {
  require_tensor(data);
  require_indices(indices);
  const std::span<const Dim> dims = data.dims();
  const std::span<const Dim> tuples = indices.dims();
  if (batch_axes < 0 || batch_axes >= std::ssize(tuples) || tuples.back().value() > std::ssize(dims) - batch_axes) {
    fail("the indices {} do not fit the data {} with {} batch axes", describe(indices), describe(data), batch_axes);
  }
  Dims selected = joined(tuples.first(tuples.size() - 1), dims.subspan(batch_axes + tuples.back().value()));
  for (int64_t i = 0; i < batch_axes; ++i) selected[i] = common_size(selected[i], dims[i], "the batch sizes");
  return selected;
}

IndexedRuns tuple_runs(const Shape& data, const Tensor& indices, int64_t batch_axes) {
  const std::span<const int64_t> rows = std::span(indices.shape()).first(indices.rank() - 1);
  const int64_t width = indices.dim(-1);
  const int64_t count = element_count(rows);
  const int64_t rows_per_batch = element_count(rows.subspan(batch_axes));
  const Ints values = indices.to_ints();
  check_memory(count, sizeof(int64_t));
  IndexedRuns runs{Ints(count), element_count(std::span(data).subspan(batch_axes + width))};
  for (int64_t row = 0; row < count; ++row) {
    int64_t position = row / rows_per_batch;
    for (int64_t i = 0; i < width; ++i) {
      const int64_t size = data[batch_axes + i];
      position = position * size + resolve_index(values[row * width + i], size);
    }
    runs.offsets[row] = position * runs.length;
  }
  return runs;
}

Gather::Gather(const Node& node) : axis(node.attributes.integer("axis", 0)) {}

void Gather::infer(Facts in, std::span<Fact> out) const {
  require_tensor(in[0]);
  require_indices(in[1]);
  out[0].dtype = in[0].dtype;
  const std::span<const Dim> dims = in[0].dims();
  const size_t along = resolve_axis(axis, dims.size());
  out[0].shape = joined(joined(dims.first(along), in[1].dims()), dims.subspan(along + 1));
  trace_elements(*this, in, 1, out);
}

void Gather::reference(const Call& call) const {
  const size_t along = resolve_axis(axis, call.in[0].rank());
  Ints positions = call.in[1].to_ints();
  for (int64_t& position : positions) position = resolve_index(position, call.in[0].shape()[along]);
  take_into(call.in[0], along, positions, call.out[0]);
}

Cost Gather::cost(Facts in, std::span<const Fact> out) const {
  const auto bytes = [](const Fact& fact) {
    return static_cast<double>(fact.size().value()) * static_cast<double>(size_of(fact.dtype));
  };
  return {.bytes = 2 * bytes(out[0]) + bytes(in[1])};
}

void register_gathers(Registry& registry) {
  registry.add<Gather>("Gather");
  registry.add<GatherElements>("GatherElements", 11);
  registry.add<GatherND>("GatherND", 11);
}

}  // namespace strop
