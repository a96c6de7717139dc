#include "backends/cpu/gemm.h"

#include <algorithm>
#include <memory>

#include "backends/cpu/copy.h"

namespace strop::cpu {
namespace {

// Rows of B in one pass over C. Two such blocks, the present and the prefetched one, take half of a 1 MB L2.
constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kTableSize = 9 * kBlockRows;
static_assert(kMostRescaledTaps * kTileRows <= kTableSize);
constexpr int64_t kWidestPanel = int64_t{kMaxPanelVectors} * kMaxLanes;
// Weights up to this size stay in L2 from one block of rows to the next.
constexpr int64_t kResidentWeights = 512 << 10;
// Less work than this, in vector multiply-adds, is not worth handing to another core.
constexpr double kSmallestTask = 12'000;

void multiply_thin(const Kernels& kernels, Tile tile, int64_t rows, int64_t column_stride) {
  float* const c = tile.c;
  for (int64_t done = 0; done < rows; done += kTileRows) {
    tile.c = c + done * tile.c_stride;
    kernels.thin_tile(tile, std::min<int64_t>(kTileRows, rows - done), column_stride);
    if (done + kTileRows < rows) tile.rows += kTileRows;
  }
  if (tile.last) kernels.finish(tile.epilogue, c, tile.c_stride, rows, tile.columns);
}

/// Packs one tap of one panel, a run of a few columns at a time.
void pack_narrowed(const Kernels& kernels, const Runs& runs, Block from, int64_t columns, float* to, int64_t width) {
  alignas(64) float floats[2 * kLongestNarrowRun * kWidestPanel];
  const bool in_place = from.column_stride == 1 && reinterpret_cast<uintptr_t>(from.data) % sizeof(float) == 0;
  for (int64_t run = 0; run < runs.count; ++run) {
    const int64_t first = run * 2 * runs.words;
    const int64_t length = std::min(2 * runs.words, runs.depth - first);
    std::byte* source = from.data + first * from.row_stride * int64_t{sizeof(float)};
    if (!in_place) {
      copy_block(kernels, sizeof(float), length, columns, {source, from.row_stride, from.column_stride},
                 {reinterpret_cast<std::byte*>(floats), width, 1});
    }
    kernels.narrow_columns({runs.arithmetic == Arithmetic::kScaledI16Pairs, columns, length, runs.words,
                            in_place ? reinterpret_cast<const float*>(source) : floats,
                            in_place ? from.row_stride : width, to + run * runs.pitch * width, width});
  }
}

}  // namespace

Runs::Runs(Arithmetic of, int64_t floats) : arithmetic(of), depth(floats), words(floats), pitch(floats) {
  if (!narrows(arithmetic)) return;
  count = ceil_div(depth, 2 * kLongestNarrowRun);
  words = ceil_div(depth, 2 * count);
  pitch = words + (arithmetic == Arithmetic::kScaledI16Pairs ? 1 : 0);
}

void Runs::narrow(const Kernels& kernels, const float* x, int64_t stride, int64_t rows, float* out,
                  int64_t out_stride) const {
  for (int64_t row = 0; row < rows; row += kMaxLanes) {
    for (int64_t run = 0, first = 0; run < count; ++run, first += 2 * words) {
      kernels.narrow_rows({arithmetic == Arithmetic::kScaledI16Pairs, std::min<int64_t>(kMaxLanes, rows - row),
                           std::min(2 * words, depth - first), words, x + row * stride + first, stride,
                           out + row * out_stride + run * pitch, out_stride});
    }
  }
}

void pack(const Kernels& kernels, const MatrixLayout& layout, const void* from, float* to, Share panels) {
  const Panels cut(kernels, layout.columns);
  const Runs runs(layout.arithmetic, layout.depth);
  const bool taps_are_inside = layout.taps > 1 && layout.tap_stride == 1 && layout.depth_stride == layout.taps &&
                               layout.column_stride > 1 && layout.arithmetic != Arithmetic::kThinF32;
  for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
    const int64_t first = cut.first_column(panel);
    const int64_t width = cut.width(panel);
    const int64_t columns = cut.columns(panel);
    float* target = to + first * layout.packed_rows();
    if (taps_are_inside) {  // One transpose is much faster than a gather for each tap.
      const int64_t rows = layout.depth * layout.taps;
      const auto turned = std::make_unique_for_overwrite<float[]>(rows * width);
      kernels.transpose(static_cast<const float*>(from) + first * layout.column_stride, layout.column_stride,
                        turned.get(), width, columns, rows);
      pack(kernels, {layout.depth, columns, layout.taps * width, 1, layout.taps, width, layout.arithmetic},
           turned.get(), target, Share(1, 1, 0));
      continue;
    }
    if (columns < width) std::fill_n(target, layout.packed_rows() * width, 0.0F);
    for (int64_t tap = 0; tap < layout.taps; ++tap, target += runs.size() * width) {
      const int64_t offset = first * layout.column_stride + tap * layout.tap_stride;
      const Block source{static_cast<std::byte*>(const_cast<void*>(from)) + offset * int64_t{sizeof(float)},
                         layout.depth_stride, layout.column_stride};
      if (narrows(layout.arithmetic)) {
        pack_narrowed(kernels, runs, source, columns, target, width);
      } else if (layout.arithmetic == Arithmetic::kThinF32) {
        copy_block(kernels, sizeof(float), layout.depth, columns, source,
                   {reinterpret_cast<std::byte*>(to + tap * layout.depth), 1, layout.packed_rows()});
      } else {
        copy_block(kernels, sizeof(float), layout.depth, columns, source,
                   {reinterpret_cast<std::byte*>(target), width, 1});
      }
    }
  }
}

namespace {

/// Cuts `rows` into tiles of nearly equal height, since a last one of a row or two would wait on latency, and calls
/// `after(first_row, height)` when each has run.
template <typename After>
void run_tiles(const Kernels& kernels, Arithmetic arithmetic, Tile& tile, int64_t rows, const float* upcoming,
               const After& after) {
  const int64_t vectors = ceil_div(tile.columns, kernels.lanes);
  const auto* functions = kernels.tile[static_cast<size_t>(arithmetic)][vectors - 1];
  const int64_t tiles = ceil_div(rows, kTileRows);
  tile.scaled = arithmetic == Arithmetic::kScaledI16Pairs;
  tile.prefetch = reinterpret_cast<uintptr_t>(upcoming);
  // A lone tile reads one stream as fast as memory gives it, and a second would only slow it.
  tile.prefetch_step = tiles == 1 ? 0 : ceil_div(vectors * kernels.lanes * int64_t{sizeof(float)}, tiles);
  const int64_t shorter = rows / tiles;
  const int64_t taller_tiles = rows % tiles;
  for (int64_t i = 0, done = 0; i < tiles; ++i) {
    const int64_t height = shorter + (i < taller_tiles ? 1 : 0);
    functions[height - 1](tile);
    after(done, height);
    done += height;
    tile.rows += height;
    tile.prefetch += tile.prefetch_step * tile.taps * tile.depth;
  }
}

/// The sums wait in L1, a few tiles at a time, to be rescaled.
void multiply_and_rescale(const Kernels& kernels, Arithmetic arithmetic, Tile tile, int64_t rows, const float* upcoming,
                          const Rescaling& rescaling) {
  constexpr int64_t kWaitingRows = 4 * kTileRows;
  alignas(64) float sums[kWaitingRows * kWidestPanel];
  tile.c = sums;
  tile.c_stride = round_up(tile.columns, kernels.lanes);
  int64_t rescaled = 0;
  run_tiles(kernels, arithmetic, tile, rows, upcoming, [&](int64_t first, int64_t height) {
    const int64_t waiting = first + height - rescaled;
    tile.c += height * tile.c_stride;
    if (waiting + kTileRows <= kWaitingRows && first + height < rows) return;
    kernels.rescale(rescaling.at(rescaled, 0), tile.c = sums, tile.c_stride, waiting, tile.columns);
    rescaled += waiting;
  });
}

/// A tile with the product's output and epilogue at that row and panel.
Tile tile_at(const Product& product, const Panels& cut, int64_t row, int64_t panel) {
  const int64_t column = cut.first_column(panel);
  Tile tile{
      .c_stride = product.c_stride, .columns = static_cast<int>(cut.columns(panel)), .epilogue = product.epilogue};
  if (!product.rescaling)
    tile.c = product.c + (row - product.first_row) * product.c_stride + (column - product.first_column);
  if (tile.epilogue.bias != nullptr) tile.epilogue.bias += column;
  if (tile.epilogue.residual != nullptr) tile.epilogue.residual += row * tile.epilogue.residual_stride + column;
  return tile;
}

/// A row or two meet the codes as they stream in. For more, it pays to decode a part of the panel into L1 first.
void multiply_coded(const Kernels& kernels, const Product& product, Share rows, const Panels& cut, int64_t panel) {
  const Codebook& book = product.codebook;
  const int64_t width = cut.width(panel);
  const auto& coded = kernels.coded[book.bits / 8][width / kernels.lanes - 1];
  const float* const codes = product.b + cut.first_column(panel) * book.packed_rows(product.depth);
  alignas(64) float floats[kLongestCodedBlock * kWidestPanel];
  Tile tile = tile_at(product, cut, rows.begin, panel);
  if (rows.size() <= 2) {
    for (int64_t r = 0; r < rows.size(); ++r) {
      coded.row(book, codes, product.a + (rows.begin + r) * product.a_stride, product.depth, floats);
      kernels.normalise(floats, 0, 1, nullptr, tile.epilogue.bias, tile.c + r * tile.c_stride, tile.columns);
    }
    return kernels.finish(tile.epilogue, tile.c, tile.c_stride, rows.size(), tile.columns);
  }
  const float* table[kBlockRows];
  const int64_t step = kLongestCodedBlock / book.block_size * book.block_size;
  for (int64_t done = 0; done < product.depth; done += step) {
    for (int64_t r = 0; r < rows.size(); ++r) table[r] = product.a + (rows.begin + r) * product.a_stride + done;
    tile.rows = table;
    tile.taps = 1;
    tile.depth = std::min(step, product.depth - done);
    tile.b = floats;
    tile.accumulate = done > 0;
    tile.last = done + tile.depth == product.depth;
    coded.decode(book, codes + book.packed_rows(done) * width, tile.depth, floats);
    multiply_panel(kernels, Arithmetic::kF32, tile, rows.size(), codes + book.packed_rows(done + tile.depth) * width);
  }
}

}  // namespace

void multiply_panel(const Kernels& kernels, Arithmetic arithmetic, Tile tile, int64_t rows, const float* upcoming) {
  // What the tiles cannot do in registers is faster in one pass after them, which does not wait on their stores.
  const Tile start = tile;
  const bool finishes_later = tile.last && !fits_registers(tile.epilogue);
  tile.last &= !finishes_later;
  run_tiles(kernels, arithmetic, tile, rows, upcoming, [&](int64_t first, int64_t height) {
    if (first + height == rows) return;
    tile.c += height * tile.c_stride;
    if (tile.epilogue.residual != nullptr) tile.epilogue.residual += height * tile.epilogue.residual_stride;
  });
  if (finishes_later) kernels.finish(start.epilogue, start.c, start.c_stride, rows, start.columns);
}

void multiply(const Kernels& kernels, const Product& product, Share rows, Share panels) {
  // To the microkernel, each run of each tap is a tap.
  const Runs runs(product.arithmetic, product.depth);
  const int64_t taps = product.patches != nullptr ? product.patches->taps() : runs.count;
  const bool in_one_pass = product.rescaling.has_value();
  const int64_t most_rows = in_one_pass ? std::min(kBlockRows, kTableSize / taps) : kBlockRows;
  if (const int64_t blocks = ceil_div(rows.size(), most_rows); blocks > 1) {
    for (int64_t block = 0; block < blocks; ++block) multiply(kernels, product, rows.part(blocks, block), panels);
    return;
  }
  const Panels cut(kernels, product.columns);
  if (product.arithmetic == Arithmetic::kCodedWeights) {
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) multiply_coded(kernels, product, rows, cut, panel);
    return;
  }
  const float* a = product.patches == nullptr ? product.a + rows.begin * product.a_stride : nullptr;
  int64_t a_stride = product.a_stride;
  if (product.narrowed_rows != nullptr) {
    runs.narrow(kernels, a, a_stride, rows.size(), product.narrowed_rows, runs.size());
    a = product.narrowed_rows;
    a_stride = runs.size();
  }
  const int64_t total_depth = taps * runs.pitch;
  // A pass takes several whole taps, or a part of one.
  const int64_t most_taps = std::clamp<int64_t>(kBlockDepth / runs.words, 1, kTableSize / rows.size());
  // Padding adds nothing, except to bytes, where it is the zero point.
  const Share used = product.patches != nullptr && product.arithmetic != Arithmetic::kBytes
                         ? product.patches->taps_in_use(rows)
                         : Share(taps, 1, 0);
  const int64_t tap_groups = in_one_pass ? 1 : ceil_div(used.size(), most_taps);
  const int64_t parts = in_one_pass ? 1 : ceil_div(runs.words, kBlockDepth);

  const float* table[kTableSize];
  for (int64_t pass = 0; pass < tap_groups * parts; ++pass) {
    const Share tap_group = used.part(tap_groups, pass / parts);
    const Share part(runs.words, parts, pass % parts);
    if (product.patches != nullptr) {
      product.patches->locate(product.a + part.begin, product.zeros, rows, tap_group, table, rows.size());
    } else {
      const float** entry = table;
      for (int64_t tap = tap_group.begin; tap < tap_group.end; ++tap) {
        for (int64_t r = 0; r < rows.size(); ++r) *entry++ = a + r * a_stride + tap * runs.pitch + part.begin;
      }
    }
    const int64_t done = tap_group.begin * runs.pitch + part.begin;
    const int64_t done_after = parts == 1 ? tap_group.end * runs.pitch : done + part.size();
    const auto block_of = [&](int64_t panel, int64_t depth) {
      return product.b + cut.first_column(panel) * total_depth + (depth > 0 ? depth * cut.width(panel) : 0);
    };
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      Tile tile = tile_at(product, cut, rows.begin, panel);
      tile.rows = table;
      tile.row_pitch = rows.size();
      tile.taps = tap_group.size();
      tile.depth = part.size();
      tile.b = block_of(panel, done);
      tile.accumulate = pass > 0;
      tile.last = pass + 1 == tap_groups * parts;
      if (product.arithmetic == Arithmetic::kThinF32) {
        tile.b = product.b + done;
        multiply_thin(kernels, tile, rows.size(), total_depth);
        continue;
      }
      // After the last panel come the next task's, or the next layer's: weights lie in the order of their use.
      const float* upcoming = panel + 1 < panels.end ? block_of(panel + 1, done)
                              : tile.last            ? block_of(panels.end, 0)
                                                     : block_of(panels.begin, done_after);
      if (!product.rescaling) {
        multiply_panel(kernels, product.arithmetic, tile, rows.size(), upcoming);
        continue;
      }
      Rescaling rescaling = product.rescaling->at(rows.begin, cut.first_column(panel));
      rescaling.output = product.c;
      rescaling.output_stride = product.c_stride;
      rescaling.output =
          rescaling.output_at(rows.begin - product.first_row, cut.first_column(panel) - product.first_column);
      multiply_and_rescale(kernels, product.arithmetic, tile, rows.size(), upcoming, rescaling);
    }
  }
}

Tiling::Tiling(const Kernels& kernels, int threads, int64_t batch, int64_t rows, int64_t depth, int64_t columns)
    : batch_(batch), rows_(rows) {
  const Panels cut(kernels, columns);
  panels_ = cut.count();
  const int64_t weights = depth * cut.padded_columns();
  // A matrix-vector product waits for memory, as if it had a few more rows.
  const double work =
      static_cast<double>(batch) * static_cast<double>(rows + 4) * static_cast<double>(weights) / kernels.lanes;
  const int64_t wanted = threads == 1 ? 1 : static_cast<int64_t>(std::clamp(work / kSmallestTask, 1.0, 8.0 * threads));
  const int64_t each = ceil_div(wanted, batch);
  const int64_t most_blocks = ceil_div(rows, kTileRows);

  // Threads split the larger operand, so that less is read twice.
  panels_outside_ = columns > 2 * rows;
  if (weights * int64_t{sizeof(float)} <= kResidentWeights && !panels_outside_) {
    row_blocks_ =
        std::min(most_blocks, std::max(ceil_div(rows, kBlockRows / 2), std::min(each, rows / (4 * kTileRows))));
  } else {
    row_blocks_ = ceil_div(rows, kBlockRows);
  }
  // Where B takes several passes, a task keeps a few panels so that they share each part of A.
  const int64_t groups =
      ceil_div(depth > kBlockDepth ? std::max<int64_t>(each / 4, std::min<int64_t>(each, threads)) : each, row_blocks_);
  panel_groups_ = std::min(groups, panels_);
  while (panel_groups_ < panels_ && panels_ % panel_groups_ != 0 && panels_ < 8 * panel_groups_) ++panel_groups_;

  const auto blocks = [&] { return batch * row_blocks_ * panel_groups_; };
  const int64_t busy = std::min<int64_t>(wanted, threads);
  while (blocks() % busy != 0 && blocks() < 8 * busy && row_blocks_ < most_blocks) ++row_blocks_;
  tasks_ = wanted < 8 * int64_t{threads} ? std::min(blocks(), wanted / busy * busy) : std::min(blocks(), 4 * wanted);
  const bool can_be_cut = rows / row_blocks_ >= 2 * kLastPieces * kTileRows ||
                          (panel_groups_ > 1 && panels_ / panel_groups_ >= kLastPieces);
  if (threads > 1 && tasks_ % threads == 0 && can_be_cut && work > 8 * kSmallestTask * static_cast<double>(tasks_))
    split_shares_ = threads;
}

}  // namespace strop::cpu
