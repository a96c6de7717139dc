#include "base/strided_copy.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace strop {
namespace {

struct Axis {
  int64_t size;
  int64_t from;  // In bytes.
  int64_t to;
};

template <size_t kSize>
void copy_plane(Axis rows, Axis columns, const std::byte* from, std::byte* to) {
  // Narrow bands keep the lines of a transposed source in cache from one row to the next.
  const int64_t band = std::abs(columns.from) > 64 ? 16 : columns.size;
  for (int64_t first = 0; first < columns.size; first += band) {
    const int64_t last = std::min(first + band, columns.size);
    for (int64_t r = 0; r < rows.size; ++r) {
      for (int64_t c = first; c < last; ++c) {
        std::memcpy(to + r * rows.to + c * columns.to, from + r * rows.from + c * columns.from, kSize);
      }
    }
  }
}

void copy_axes(std::span<const Axis> axes, size_t run, const std::byte* from, std::byte* to) {
  if (axes.empty()) {
    std::memcpy(to, from, run);
    return;
  }
  if (axes.size() <= 2) {
    const Axis rows = axes.size() == 2 ? axes[0] : Axis{1, 0, 0};
    if (run == 1) return copy_plane<1>(rows, axes.back(), from, to);
    if (run == 2) return copy_plane<2>(rows, axes.back(), from, to);
    if (run == 4) return copy_plane<4>(rows, axes.back(), from, to);
    if (run == 8) return copy_plane<8>(rows, axes.back(), from, to);
  }
  for (int64_t i = 0; i < axes[0].size; ++i)
    copy_axes(axes.subspan(1), run, from + i * axes[0].from, to + i * axes[0].to);
}

}  // namespace

void strided_copy(std::span<const int64_t> shape, size_t element_size, const std::byte* from,
                  std::span<const int64_t> from_strides, std::byte* to, std::span<const int64_t> to_strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
  auto run = static_cast<int64_t>(element_size);
  std::vector<Axis> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    const Axis axis{shape[i], from_strides[i] * run, to_strides[i] * run};
    if (!axes.empty() && axes.back().from == axis.from * axis.size && axes.back().to == axis.to * axis.size) {
      axes.back() = {axes.back().size * axis.size, axis.from, axis.to};
    } else {
      axes.push_back(axis);
    }
  }
  if (!axes.empty() && axes.back().from == run && axes.back().to == run) {
    run *= axes.back().size;
    axes.pop_back();
  }
  copy_axes(axes, run, from, to);
}

}  // namespace strop
