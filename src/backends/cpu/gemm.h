#pragma once

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/patches.h"
#include "base/thread_pool.h"

namespace strop::cpu {

/// How the columns of a right operand are cut into panels of whole vectors, as evenly as can be. A packed matrix is its
/// panels end to end, each row-major and padded with zeros.
class Panels {
 public:
  Panels(const Kernels& kernels, int64_t columns)
      : columns_(columns),
        lanes_(kernels.lanes),
        vectors_(ceil_div(columns, lanes_)),
        count_(ceil_div(vectors_, kernels.panel_vectors)) {}

  int64_t count() const { return count_; }
  int64_t columns() const { return columns_; }
  int64_t padded_columns() const { return vectors_ * lanes_; }
  /// The wider panels come first.
  int64_t first_column(int64_t panel) const {
    return (panel * (vectors_ / count_) + std::min(panel, vectors_ % count_)) * lanes_;
  }
  int64_t width(int64_t panel) const { return first_column(panel + 1) - first_column(panel); }
  int64_t columns(int64_t panel) const { return std::min(width(panel), columns_ - first_column(panel)); }

 private:
  int64_t columns_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t count_;
};

/// How `depth` floats are laid out for an arithmetic that narrows them: in equal runs of pairs, each with its scale.
/// Under any other arithmetic they are one run, as they are.
struct Runs {
  Runs(Arithmetic arithmetic, int64_t depth);

  int64_t size() const { return count * pitch; }
  /// Each row of `out` takes `size()` words.
  void narrow(const Kernels& kernels, const float* x, int64_t stride, int64_t rows, float* out,
              int64_t out_stride) const;

  Arithmetic arithmetic;
  int64_t depth;
  int64_t count = 1;
  int64_t words;
  int64_t pitch;
};

inline bool narrows(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kScaledI16Pairs || arithmetic == Arithmetic::kBF16Pairs;
}

/// What a kernel's name ends in.
inline std::string_view suffix_of(Arithmetic arithmetic) {
  constexpr std::array<std::string_view, kArithmetics> kSuffixes = {"",      "-int16", "-i16",  "-bf16",
                                                                    "-thin", "-int8",  "-coded"};
  return kSuffixes[static_cast<size_t>(arithmetic)];
}

/// A right operand of `taps * depth` rows, as it lies before packing. Sizes count 32-bit words.
struct MatrixLayout {
  bool operator==(const MatrixLayout&) const = default;
  int64_t packed_rows() const { return taps * Runs(arithmetic, depth).size(); }

  int64_t depth;
  int64_t columns;
  int64_t depth_stride;
  int64_t column_stride;
  int64_t taps = 1;
  int64_t tap_stride = 0;
  /// What the floats are packed for.
  Arithmetic arithmetic = Arithmetic::kF32;
};

/// Packs some panels of `from`, which may be unaligned, into the matrix at `to`.
void pack(const Kernels& kernels, const MatrixLayout& layout, const void* from, float* to, Share panels);

/// `C = epilogue(A B)`, where B is packed. Where the arithmetic narrows, each `depth` floats of A have become `Runs`.
struct Product {
  Arithmetic arithmetic = Arithmetic::kF32;
  int64_t depth;
  int64_t columns;
  const float* a;
  int64_t a_stride = 0;
  /// If set, row `i` of A is one run at each tap of pixel `i`, and `zeros` stands for the padding.
  const Patches* patches = nullptr;
  const float* zeros = nullptr;
  const float* b;
  float* c;
  int64_t c_stride;
  Epilogue epilogue{};
  /// The row and column of the result that `c` points at, for a caller that keeps only a part of it.
  int64_t first_row = 0;
  int64_t first_column = 0;
  /// If set, this follows the bias in place of the rest of the epilogue, and `c` has the type of its output.
  std::optional<Rescaling> rescaling;
  /// If set, A is still f32, and each block of its rows is narrowed into this on the way, to stay in cache.
  float* narrowed_rows = nullptr;
  /// For `kCodedWeights`.
  Codebook codebook{};
};

/// The most rows of A that are in use at once.
inline constexpr int64_t kBlockRows = 216;
/// The most taps that a product with a rescaling may have, since it takes them in one pass.
inline constexpr int64_t kMostRescaledTaps = 256;
/// The longest block of coded weights.
inline constexpr int64_t kLongestCodedBlock = 256;

/// Computes those rows and panels, on this thread.
void multiply(const Kernels& kernels, const Product& product, Share rows, Share panels);

/// Runs `tile` down `rows` rows, and meanwhile fetches as many bytes of weights from `upcoming` as it reads itself.
void multiply_panel(const Kernels& kernels, Arithmetic arithmetic, Tile tile, int64_t rows, const float* upcoming);

/// How to cut `batch` products into tasks that suit the caches and keep the threads busy.
class Tiling {
 public:
  Tiling(const Kernels& kernels, int threads, int64_t batch, int64_t rows, int64_t depth, int64_t columns);

  int64_t tasks() const { return tasks_ + split_shares_ * (kLastPieces - 1); }
  /// Whether each row of A is read by one block alone.
  bool keeps_rows_whole() const { return panel_groups_ == 1; }

  /// Calls `visit(product, rows, panels)` for each block of one task.
  template <typename Visitor>
  void for_each(int64_t task, const Visitor& visit) const {
    int64_t piece = -1;
    if (split_shares_ > 0) {
      const int64_t each = tasks_ / split_shares_;
      const int64_t within = task % (each + kLastPieces - 1);
      piece = within - (each - 1);
      task = task / (each + kLastPieces - 1) * each + std::min(within, each - 1);
    }
    const Share blocks(batch_ * row_blocks_ * panel_groups_, tasks_, task);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const int64_t within = block % (row_blocks_ * panel_groups_);
      const int64_t row_block = panels_outside_ ? within % row_blocks_ : within / panel_groups_;
      const int64_t group = panels_outside_ ? within / row_blocks_ : within % panel_groups_;
      Share rows(rows_, row_blocks_, row_block);
      Share panels(panels_, panel_groups_, group);
      if (piece >= 0) {
        Share& cut = panels.size() >= kLastPieces && !keeps_rows_whole() ? panels : rows;
        cut = cut.part(kLastPieces, piece);
      }
      if (rows.size() > 0) visit(block / (row_blocks_ * panel_groups_), rows, panels);
    }
  }

 private:
  /// Each thread's last task is cut into this many, so that one that is done first does not wait long for the others.
  static constexpr int64_t kLastPieces = 3;

  /// The threads, if their last tasks are cut, or else 0.
  int64_t split_shares_ = 0;
  int64_t batch_;
  int64_t rows_;
  int64_t panels_;
  int64_t row_blocks_ = 1;
  int64_t panel_groups_ = 1;
  bool panels_outside_ = false;
  int64_t tasks_ = 1;
};

}  // namespace strop::cpu
