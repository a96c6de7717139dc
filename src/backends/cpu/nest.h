#pragma once

#include <array>

#include "backends/view.h"
#include "base/limits.h"
#include "base/thread_pool.h"

namespace strop::cpu {

/// The loops that visit the same elements of several views, cut into blocks of rows and columns.
class Nest {
 public:
  static constexpr size_t kMaxViews = 32;
  using Offsets = std::array<int64_t, kMaxViews>;

  /// The views have one shape, which is not empty. Loops follow the first view's memory, and merge where they can.
  explicit Nest(std::span<const View> views);

  /// Makes the rows run along the loop in which `view` is contiguous. Returns false if it has none.
  bool take_rows_along(size_t view);
  /// Where rows by columns would make a tiny block, runs the rows along the longest loop instead.
  void lengthen_rows();
  /// Blocks hold about `elements`, in rows of up to `columns`.
  void cut(int64_t elements, int64_t columns);

  int64_t blocks() const;
  int64_t row_stride(size_t view) const { return loops_[loops_.size() - 2].strides[view]; }
  int64_t column_stride(size_t view) const { return loops_.back().strides[view]; }

  /// Calls `visit(offsets, rows, columns)` for each of those blocks.
  template <typename Visitor>
  void for_each(Share share, const Visitor& visit) const {
    std::array<int64_t, kMaxRank + 2> index;
    Offsets offsets;
    start(share.begin, index, offsets);
    const size_t last = loops_.size() - 1;
    for (int64_t block = share.begin; block < share.end; ++block) {
      visit(offsets, std::min(loops_[last - 1].step, loops_[last - 1].size - index[last - 1]),
            std::min(loops_[last].step, loops_[last].size - index[last]));
      for (size_t i = loops_.size(); i-- > 0;) {
        const Loop& loop = loops_[i];
        const int64_t move = index[i] + loop.step < loop.size ? loop.step : -index[i];
        index[i] += move;
        for (size_t view = 0; view < loop.strides.size(); ++view) offsets[view] += move * loop.strides[view];
        if (move > 0) break;
      }
    }
  }

 private:
  struct Loop {
    int64_t size;
    Ints strides;
    int64_t step = 1;
  };

  void start(int64_t block, std::span<int64_t> index, Offsets& offsets) const;

  /// At least two: the last are the rows and the columns.
  std::vector<Loop> loops_;
};

}  // namespace strop::cpu
