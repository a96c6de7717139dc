#include <atomic>
#include <cstring>

#include "backends/cpu/lower/lowerings.h"
#include "ops/movement.h"

namespace strop::cpu {
namespace {

/// Picks from `[outer, length, run]` bytes along the middle axis.
struct Picker {
  template <typename Index>
  void operator()(const Frame& frame, const Index* indices) const {
    naming_faults(*node, [&] {
      for (int64_t i = 0; i < count; ++i) {
        if (indices[i] < -length || indices[i] >= length) resolve_index(indices[i], length);
      }
    });
    frame.pool.run(tasks, [&](int64_t task, int) {
      const Share share(outer * count, tasks, task);
      const std::byte* from = frame.at<std::byte>(table) + share.begin / count * length * run;
      std::byte* to = frame.at<std::byte>(output) + share.begin * run;
      for (int64_t done = 0, i = share.begin % count; done < share.size(); ++done, to += run) {
        const std::byte* picked = from + (indices[i] < 0 ? indices[i] + length : indices[i]) * run;
        run == 4 ? std::memcpy(to, picked, 4) : std::memcpy(to, picked, run);
        if (++i == count) {
          i = 0;
          from += length * run;
        }
      }
    });
  }

  const Node* node;
  Address table;
  Address output;
  int64_t outer;
  int64_t length;
  int64_t run;
  int64_t count;
  int64_t tasks;
};

/// Indices in even steps are a slice, and move nothing.
bool lower_as_view(Planner& p, size_t axis, const Tensor& indices) {
  if (!indices || indices.rank() > 1) return false;
  const int64_t length = p.shape(p.input(0))[axis];
  Ints positions = indices.to_ints();
  for (size_t i = 0; i < positions.size(); ++i) {
    if (positions[i] < -length || positions[i] >= length) return false;
    positions[i] = resolve_index(positions[i], length);
    if (i > 1 && positions[i] - positions[i - 1] != positions[1] - positions[0]) return false;
  }
  const int64_t step = positions.size() > 1 ? positions[1] - positions[0] : 1;
  p.define(p.output(), p.reshaped(p.stored(p.input(0)).sliced(axis, positions[0], std::ssize(positions), step),
                                  p.shape(p.output())));
  return true;
}

bool lower_gather(Planner& p, const Gather& op) {
  const Fact& index_fact = p.fact(p.input(1));
  if (p.fact(p.input(0)).size() == 0 || (index_fact.dtype != DType::kI64 && index_fact.dtype != DType::kI32))
    return false;
  const size_t axis = resolve_axis(op.axis, p.fact(p.input(0)).rank());
  if (lower_as_view(p, axis, index_fact.value)) return true;

  const View table = p.arranged(p.stored(p.input(0)), row_major(p.fact(p.input(0)).rank()));
  const View indices = p.exact(p.input(1));
  const View out = p.allocate(table.dtype, p.shape(p.output()), row_major(p.fact(p.output()).rank()));
  const int64_t outer = element_count(std::span(table.shape).first(axis));
  const int64_t run =
      element_count(std::span(table.shape).subspan(axis + 1)) * static_cast<int64_t>(size_of(table.dtype));
  const int64_t picks = outer * indices.size();
  const Picker pick{
      &p.node(),         table.address(),
      out.address(),     outer,
      table.shape[axis], run,
      indices.size(),    p.tasks(picks, static_cast<double>(picks) * (4 + static_cast<double>(run) / 16))};
  p.emit("gather", {table.buffer, indices.buffer, out.buffer},
         [pick, at = indices.address(), wide = indices.dtype == DType::kI64](const Frame& frame) {
           wide ? pick(frame, frame.at<int64_t>(at)) : pick(frame, frame.at<int32_t>(at));
         });
  p.define(p.output(), out);
  return true;
}

/// GatherElements, a row of the output at a time. Both operands are read through their strides.
struct ElementPicker {
  /// Leaves an index that is out of range in `bad`, and stops.
  template <typename Element, typename Index>
  void run(const Frame& frame, Share rows, std::atomic<int64_t>& bad) const {
    const int64_t width = indices.shape.back();
    const int64_t length = table.shape[axis];
    const int64_t index_step = indices.strides.back();
    const int64_t picked_step = table.strides[axis];
    const int64_t step = axis + 1 == table.rank() ? 0 : table.strides.back();
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const Index* positions = frame.at<Index>(indices.address());
      const Element* from = frame.at<Element>(table.address());
      int64_t rest = row;
      for (size_t i = table.rank() - 1; i-- > 0; rest /= indices.shape[i]) {
        positions += rest % indices.shape[i] * indices.strides[i];
        from += i == axis ? 0 : rest % indices.shape[i] * table.strides[i];
      }
      Element* to = frame.at<Element>(output) + row * width;
      for (int64_t j = 0; j < width; ++j) {
        const int64_t index = positions[j * index_step];
        const int64_t position = index < 0 ? index + length : index;
        if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(length)) return bad.store(index);
        to[j] = from[j * step + position * picked_step];
      }
    }
  }

  template <typename Element>
  auto for_indices() const {
    return indices.dtype == DType::kI64 ? &ElementPicker::run<Element, int64_t> : &ElementPicker::run<Element, int32_t>;
  }

  View table;
  View indices;
  size_t axis;
  Address output;
};

bool lower_gather_elements(Planner& p) {
  const DType index_type = p.fact(p.input(1)).dtype;
  const DType dtype = working_type(p.fact(p.input(0)).dtype);
  if (p.fact(p.input(0)).size() == 0 || (index_type != DType::kI64 && index_type != DType::kI32) ||
      (dtype != DType::kF32 && dtype != DType::kI64)) {
    return false;
  }
  const Shape shape = p.shape(p.output());
  const View out = p.allocate(dtype, shape, row_major(shape.size()));
  const ElementPicker picker{p.view(p.input(0)), p.view(p.input(1)),
                             resolve_axis(p.node().attributes.integer("axis", 0), shape.size()), out.address()};
  const auto run = dtype == DType::kF32 ? picker.for_indices<float>() : picker.for_indices<int64_t>();
  const int64_t rows = out.size() / shape.back();
  const int64_t tasks = p.tasks(rows, 1.5 * static_cast<double>(out.size()));
  p.emit("gather", {picker.table.buffer, picker.indices.buffer, out.buffer}, [=, node = &p.node()](const Frame& frame) {
    std::atomic<int64_t> bad = 0;
    frame.pool.run(tasks, [&](int64_t task, int) { (picker.*run)(frame, Share(rows, tasks, task), bad); });
    naming_faults(*node, [&] { resolve_index(bad.load(), picker.table.shape[picker.axis]); });
  });
  p.define(p.output(), out);
  return true;
}

}  // namespace

Lowering find_gather(const Node& node, Weights& /*weights*/) {
  return node.is("GatherElements") ? lower_gather_elements : lowering_for(node, lower_gather);
}

}  // namespace strop::cpu
