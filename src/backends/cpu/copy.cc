#include "backends/cpu/copy.h"

#include <cstring>

#include "backends/cpu/nest.h"
#include "base/convert.h"

namespace strop::cpu {
namespace {

template <int64_t kSize>
void copy_elements(int64_t rows, int64_t columns, Block from, Block to) {
  for (int64_t r = 0; r < rows; ++r) {
    const std::byte* source = from.data + r * from.row_stride * kSize;
    std::byte* target = to.data + r * to.row_stride * kSize;
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(target + c * to.column_stride * kSize, source + c * from.column_stride * kSize, kSize);
    }
  }
}

template <typename Wide>
void convert_range(DType from_type, const std::byte* from, DType to_type, std::byte* to, Share range) {
  std::array<Wide, 256> block;
  for (int64_t first = range.begin; first < range.end; first += block.size()) {
    const size_t count = std::min<size_t>(block.size(), range.end - first);
    widen(from_type, from + first * size_of(from_type), count, block.data());
    narrow(block.data(), count, to_type, to + first * size_of(to_type));
  }
}

}  // namespace

void copy_block(const Kernels& kernels, size_t element_size, int64_t rows, int64_t columns, Block from, Block to) {
  const auto size = static_cast<int64_t>(element_size);
  if (to.column_stride == 1 && from.column_stride == 1 && columns * size >= 32) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(to.data + r * to.row_stride * size, from.data + r * from.row_stride * size, columns * size);
    }
    return;
  }
  if (size == sizeof(float) && to.column_stride == 1) {
    const auto* source = reinterpret_cast<const float*>(from.data);
    auto* target = reinterpret_cast<float*>(to.data);
    if (from.row_stride == 1 && from.column_stride != 0) {
      return kernels.transpose(source, from.column_stride, target, to.row_stride, columns, rows);
    }
    if (from.column_stride == 0 && columns >= 8)
      return kernels.spread(source, from.row_stride, target, to.row_stride, rows, columns);
  }
  if (columns < 8 && rows > columns) {  // The longer loop goes inside.
    std::swap(rows, columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.row_stride, to.column_stride);
  }
  switch (size) {
    case 1:
      return copy_elements<1>(rows, columns, from, to);
    case 2:
      return copy_elements<2>(rows, columns, from, to);
    case 4:
      return copy_elements<4>(rows, columns, from, to);
    case 8:
      return copy_elements<8>(rows, columns, from, to);
    default:
      return copy_elements<16>(rows, columns, from, to);
  }
}

void emit_copy(Planner& planner, const View& from, const View& to) {
  if (to.size() == 0) return;
  const View views[] = {to, from};
  Nest nest(views);
  const bool transposes = std::abs(nest.column_stride(1)) > 1 && nest.take_rows_along(1);
  if (!transposes) nest.lengthen_rows();
  nest.cut(4096, transposes ? 64 : 4096);
  const auto size = static_cast<int64_t>(size_of(to.dtype));
  const int64_t blocks = nest.blocks();
  const int64_t tasks = planner.tasks(blocks, static_cast<double>(to.size()) * (nest.column_stride(1) == 1 ? 0.2 : 1));
  const uint32_t buffers[] = {from.buffer, to.buffer};
  planner.emit(
      planner.movement_info(transposes ? "transpose" : "copy", to), buffers,
      [=, source = from.address(), target = to.address()](const Frame& frame) {
        frame.pool.run(tasks, [&](int64_t task, int) {
          nest.for_each(Share(blocks, tasks, task), [&](const Nest::Offsets& offsets, int64_t rows, int64_t columns) {
            copy_block(frame.kernels, size, rows, columns,
                       {frame.at<std::byte>(source) + offsets[1] * size, nest.row_stride(1), nest.column_stride(1)},
                       {frame.at<std::byte>(target) + offsets[0] * size, nest.row_stride(0), nest.column_stride(0)});
          });
        });
      });
}

View converted(Planner& planner, const View& view, DType dtype) {
  if (view.dtype == dtype) return view;
  const Ints order = view.order();
  const View from = planner.arranged(view, order);
  View to = planner.allocate(dtype, from.shape, order);
  const int64_t count = to.size();
  const Conversion quick = planner.kernels().conversion(from.dtype, dtype);
  const int64_t tasks = planner.tasks(count, (quick != nullptr ? 0.2 : 4.0) * static_cast<double>(count));
  const auto convert = is_float(from.dtype) || is_float(dtype) ? convert_range<double> : convert_range<int64_t>;
  const uint32_t buffers[] = {from.buffer, to.buffer};
  planner.emit(planner.movement_info("convert", to), buffers,
               [=, from_type = from.dtype, source = from.address(), target = to.address()](const Frame& frame) {
                 frame.pool.run(tasks, [&](int64_t task, int) {
                   const Share share(count, tasks, task);
                   if (quick == nullptr)
                     return convert(from_type, frame.at<std::byte>(source), dtype, frame.at<std::byte>(target), share);
                   quick(frame.at<std::byte>(source) + share.begin * size_of(from_type),
                         frame.at<std::byte>(target) + share.begin * size_of(dtype), share.size());
                 });
               });
  return to;
}

View as_words(Planner& planner, const View& x, const Ints& order) {
  const auto each = static_cast<int64_t>(sizeof(float) / size_of(x.dtype));
  View words = x;
  if (const std::optional<int64_t> stride = x.row_stride(order);
      !stride || *stride % each != 0 || x.offset % each != 0 || !planner.is_aligned(x.buffer)) {
    emit_copy(planner, x, words = planner.allocate(x.dtype, x.shape, order));
  }
  words.dtype = DType::kF32;
  words.offset /= each;
  words.shape[order.back()] /= each;
  for (int64_t& stride : words.strides) stride /= each;
  words.strides[order.back()] = 1;
  return words;
}

View padded(Planner& planner, const View& x, const Ints& before, const Ints& after, const View& fill,
            const Ints& order) {
  Shape shape = x.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += before[axis] + after[axis];
  View result = planner.allocate(x.dtype, shape, order);
  View inside = result;
  for (const int64_t axis : order) {
    for (const View& border :
         {inside.sliced(axis, 0, before[axis]), inside.sliced(axis, before[axis] + x.shape[axis], after[axis])}) {
      emit_copy(planner, fill.broadcast_to(border.shape), border);
    }
    inside = inside.sliced(axis, before[axis], x.shape[axis]);
  }
  emit_copy(planner, x, inside);
  return result;
}

}  // namespace strop::cpu
