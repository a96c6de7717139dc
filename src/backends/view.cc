#include "backends/view.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"

namespace strop {
namespace {

/// The axes of an old shape and of a new one that hold the same elements. Axes of size 1 are left out.
struct AxisGroup {
  Ints old_axes;
  Ints new_axes;
};

std::vector<AxisGroup> group_axes(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  int64_t old_size = 1;
  int64_t new_size = 1;
  size_t next = 0;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (old_size == new_size) groups.emplace_back();
    groups.back().old_axes.push_back(static_cast<int64_t>(axis));
    for (old_size *= from[axis]; new_size < old_size; new_size *= to[next++]) {
      if (to[next] != 1) groups.back().new_axes.push_back(static_cast<int64_t>(next));
    }
  }
  return groups;
}

/// The stride with which `axes` together step through memory, if they step evenly. It is `lone` if none is over 1.
std::optional<int64_t> joint_stride(const View& view, std::span<const int64_t> axes, int64_t lone) {
  std::optional<int64_t> inner;
  for (const int64_t axis : axes) {
    if (view.shape[axis] == 1) continue;
    if (inner && *inner != view.strides[axis] * view.shape[axis]) return std::nullopt;
    inner = view.strides[axis];
  }
  return inner.value_or(lone);
}

}  // namespace

Ints View::order() const {
  Ints axes = row_major(rank());
  const auto reach = [&](int64_t axis) {
    return shape[axis] == 1 || strides[axis] == 0 ? INT64_MAX : std::abs(strides[axis]);
  };
  std::sort(axes.begin(), axes.end(),
            [&](int64_t a, int64_t b) { return reach(a) != reach(b) ? reach(a) > reach(b) : a < b; });
  return axes;
}

bool View::is_dense(std::span<const int64_t> axes) const { return joint_stride(*this, axes, 1) == 1; }

bool View::is_broadcast() const {
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

bool View::has_layout_of(const View& other) const {
  if (shape != other.shape) return false;
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return false;
  }
  return true;
}

std::optional<int64_t> View::row_stride(std::span<const int64_t> axes) const {
  if (!is_dense(axes.last(1))) return std::nullopt;
  return joint_stride(*this, axes.first(axes.size() - 1), shape[axes.back()]);
}

View View::permuted(std::span<const int64_t> permutation) const {
  View result = *this;
  for (size_t i = 0; i < permutation.size(); ++i) {
    result.shape[i] = shape[permutation[i]];
    result.strides[i] = strides[permutation[i]];
  }
  return result;
}

View View::broadcast_to(const Shape& target) const {
  return {buffer, offset, dtype, target, broadcast_strides(shape, strides, target.size())};
}

View View::sliced(size_t axis, int64_t start, int64_t count, int64_t step) const {
  View result = *this;
  if (count > 0) result.offset += start * strides[axis];
  result.shape[axis] = count;
  if (count > 1) result.strides[axis] *= step;
  return result;
}

std::optional<View> View::reshaped(const Shape& target) const {
  View result{buffer, offset, dtype, target, Ints(target.size(), 1)};
  for (const AxisGroup& group : group_axes(shape, target)) {
    std::optional<int64_t> stride = joint_stride(*this, group.old_axes, 1);
    if (!stride) return std::nullopt;
    for (size_t i = group.new_axes.size(); i-- > 0; *stride *= target[group.new_axes[i]]) {
      result.strides[group.new_axes[i]] = *stride;
    }
  }
  return result;
}

Ints View::order_for_reshape(const Shape& target) const {
  // Each group stays together and in order, at the place of its innermost axis.
  const std::vector<AxisGroup> groups = group_axes(shape, target);
  Ints result = order();
  for (const int64_t axis : order()) {
    for (const AxisGroup& group : groups) {
      if (std::count(group.old_axes.begin(), group.old_axes.end(), axis) != 0)
        result = with_innermost(result, group.old_axes);
    }
  }
  return result;
}

Ints row_major(size_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints channels_last(size_t rank) { return with_innermost(row_major(rank), {1}); }

Ints with_innermost(Ints order, const Ints& inner) {
  std::erase_if(order, [&](int64_t axis) { return std::find(inner.begin(), inner.end(), axis) != inner.end(); });
  order.insert(order.end(), inner.begin(), inner.end());
  return order;
}

Ints strides_in_order(const Shape& shape, std::span<const int64_t> order) {
  Ints strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0; stride *= shape[order[i]]) strides[order[i]] = stride;
  return strides;
}

std::optional<int64_t> row_stride_into(const View& layout, int64_t channels, const View& to) {
  std::optional<int64_t> row_stride;
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    const int64_t stride = layout.strides[axis];
    if (layout.shape[axis] == 1) continue;
    if (stride * layout.shape[axis] <= channels) {
      if (to.strides[axis] != stride) return std::nullopt;
      continue;
    }
    if (stride % channels != 0) return to.has_layout_of(layout) ? std::optional(channels) : std::nullopt;
    if (!row_stride) row_stride = to.strides[axis] / (stride / channels);
    if (to.strides[axis] != stride / channels * *row_stride) return std::nullopt;
  }
  return row_stride.value_or(channels);
}

Ints leading_offsets(const View& view, size_t rank) {
  check_memory(element_count(std::span(view.shape).first(rank)),
               8 * sizeof(int64_t));  // Callers keep a few such lists.
  Ints offsets;
  Ints index(rank, 0);
  do {
    offsets.push_back(offset_of(index, view.strides));
  } while (next_index(index, view.shape));
  return offsets;
}

}  // namespace strop
