#include "backends/cpu/nest.h"

#include <algorithm>

namespace strop::cpu {

Nest::Nest(std::span<const View> views) {
  for (const int64_t axis : views[0].order()) {
    Loop loop{views[0].shape[axis], {}};
    if (loop.size == 1) continue;
    for (const View& view : views) loop.strides.push_back(view.strides[axis]);
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * loop.size; };
    if (!loops_.empty() &&
        std::equal(loops_.back().strides.begin(), loops_.back().strides.end(), loop.strides.begin(), continues)) {
      loop.size *= loops_.back().size;
      loops_.pop_back();
    }
    loops_.push_back(std::move(loop));
  }
  while (loops_.size() < 2) loops_.insert(loops_.begin(), {1, Ints(views.size(), 1)});
}

bool Nest::take_rows_along(size_t view) {
  const auto rows_end = loops_.end() - 1;
  const auto found = std::find_if(loops_.begin(), rows_end,
                                  [&](const Loop& loop) { return loop.size > 1 && loop.strides[view] == 1; });
  if (found == rows_end) return false;
  std::rotate(found, found + 1, rows_end);
  return true;
}

void Nest::lengthen_rows() {
  constexpr int64_t kTinyBlock = 64;
  const auto rows_end = loops_.end() - 1;
  if (rows_end[-1].size * rows_end->size >= kTinyBlock) return;
  const auto longest =
      std::max_element(loops_.begin(), rows_end, [](const Loop& a, const Loop& b) { return a.size < b.size; });
  std::rotate(longest, longest + 1, rows_end);
}

void Nest::cut(int64_t elements, int64_t columns) {
  Loop& inner = loops_.back();
  inner.step = std::min(inner.size, columns);
  loops_[loops_.size() - 2].step = std::max<int64_t>(elements / inner.step, 1);
}

int64_t Nest::blocks() const {
  int64_t count = 1;
  for (const Loop& loop : loops_) count *= ceil_div(loop.size, loop.step);
  return count;
}

void Nest::start(int64_t block, std::span<int64_t> index, Offsets& offsets) const {
  std::fill_n(offsets.begin(), loops_[0].strides.size(), 0);
  std::fill_n(index.begin(), loops_.size(), 0);
  for (size_t i = loops_.size(); block > 0 && i-- > 0;) {
    const Loop& loop = loops_[i];
    const int64_t count = ceil_div(loop.size, loop.step);
    index[i] = block % count * loop.step;
    block /= count;
    for (size_t view = 0; view < loop.strides.size(); ++view) offsets[view] += index[i] * loop.strides[view];
  }
}

}  // namespace strop::cpu
