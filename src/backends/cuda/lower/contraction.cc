#include "backends/cuda/lower/contraction.h"

#include <algorithm>
#include <bit>

namespace strop::cuda {
namespace {

constexpr int kThreads = 128;

/// The arguments of `Tile` in `product.cuh`.
struct Tile {
  int64_t stage_bytes() const { return (rows + columns) * chunks * kChunkBytes; }
  int64_t sum_bytes() const { return slices * rows * (columns + 8) * int64_t{sizeof(float)}; }
  int64_t sums_per_thread() const { return rows * columns * slices / kThreads; }

  int64_t rows, columns;
  int64_t warps_down, warps_across, slices;
  int64_t chunks, stages;
};

// None takes over 96 KiB, so that a block of the next kernel can start beside it.
constexpr Tile kTiles[] = {
    {128, 128, 2, 2, 1, 8, 3}, {128, 64, 2, 2, 1, 8, 3}, {128, 32, 4, 1, 1, 8, 3}, {64, 64, 2, 2, 1, 8, 5},
    {64, 32, 2, 1, 2, 16, 4},  {32, 32, 1, 1, 4, 16, 5}, {16, 32, 1, 1, 4, 16, 6},
};

/// A tile on one problem.
struct Tiling {
  int64_t shared_bytes() const {
    return std::max(std::min(tile.stages, stages_per_part) * tile.stage_bytes(), tile.sum_bytes());
  }
  /// As many as the registers allow.
  int blocks_per_multiprocessor() const {
    return tile.sums_per_thread() > 64 ? 2 : (tile.sums_per_thread() > 32 || is_shared ? 3 : 4);
  }

  Tile tile;
  int64_t count;
  int64_t stages_per_part;
  /// Whether blocks share a tile's depth.
  bool is_shared = false;
  int64_t parts = 1;
};

int64_t chunks_of(const Contraction& c) { return c.depth / chunk_size(c.left.dtype); }
bool uses_tensor_cores(const Contraction& c) { return is_half(c.left.dtype) || c.allows_tf32; }
bool has_weights(const Planner& p, const Contraction& c) { return p.constant_of(c.right) != nullptr; }

std::string extent_of(const Contraction& c) {
  return fmt::format("{{{}, {}, {}, {}}}", number(c.batches), number(c.rows), number(c.columns), number(chunks_of(c)));
}

std::string is_below(Code& code, const std::string& value, int64_t count) {
  return code.let(DType::kBool, fmt::format("{} < {}", value, number(count))).text;
}

void write_factors(Code& code, const Contraction& c) {
  const auto write = [&](std::string_view name, const View& view, int64_t count, const Contraction::Locate& locate) {
    code.function(fmt::format("Chunk {}(Idx batch, Idx outer, Idx chunk)", name), [&] {
      const auto [position, condition] = locate(code, code.index("batch", c.batches), code.index("outer", count),
                                                code.index("chunk", chunks_of(c)) * chunk_size(view.dtype));
      const std::string in_range = code.both(is_below(code, "outer", count), is_below(code, "chunk", chunks_of(c)));
      code.line("return {{{}, {}}};", code.address(view, position), code.both(in_range, condition));
    });
  };
  write("left", c.left, c.rows, c.in_left);
  write("right", c.right, c.columns, c.in_right);
}

/// How a thread takes its results: `count` runs of `length` columns.
struct Runs {
  int64_t length, count, rows_apart;
};

void write_finish(Code& code, const Contraction& c, const Epilogue& epilogue, DType sum, const Runs& runs) {
  const std::string signature = fmt::format("void finish(Idx batch, Idx row, Idx run, const {} (&results)[{}][{}])",
                                            type_name(sum), runs.count, runs.length);
  code.function(signature, [&] {
    code.line("if (run >= {}) return;", number(c.columns / runs.length));
    const Index batch = code.index("batch", c.batches);
    const Index column = code.index("run", c.columns / runs.length) * runs.length;
    std::vector<Epilogue::Run> all;
    for (int64_t i = 0; i < runs.count; ++i) {
      const std::string row = fmt::format("row + {}", i * runs.rows_apart);
      const auto [position, condition] = c.in_results(code, batch, code.index(row, c.rows), column);
      all.push_back({offset_at(position, c.result_strides), {}, code.both(is_below(code, row, c.rows), condition)});
      for (int64_t j = 0; j < runs.length; ++j)
        all.back().results.push_back(code.let(c.left.dtype, fmt::format("results[{}][{}]", i, j)));
    }
    epilogue.write(code, all);
  });
}

Runs runs_for(const Contraction& c, const Tile& tile, const Epilogue& epilogue) {
  const int64_t per_thread = tile.rows * tile.columns / kThreads;
  int64_t length = std::min({chunk_size(epilogue.destination().dtype), int64_t{8}, per_thread});
  while (c.columns % length != 0) length /= 2;
  // Runs that are finished together wait for memory together, but take longer to compile.
  const std::optional<PlainTail>& tail = epilogue.anchor().tail;
  return {length, std::min<int64_t>(per_thread / length, tail && tail->residual ? 4 : 2),
          kThreads * length / tile.columns};
}

Launch tile_kernel(Planner& p, const Contraction& c, const Tiling& tiling, const Epilogue& epilogue) {
  const Tile& tile = tiling.tile;
  const Runs runs = runs_for(c, tile, epilogue);
  Code code = p.code();
  code.include("product.cuh");
  write_factors(code, c);
  write_finish(code, c, epilogue, DType::kF32, runs);
  code.function("void run()", [&] {
    std::string sharing;
    if (tiling.is_shared) {
      const View partial_sums = p.allocate(DType::kF32, {tiling.count, tiling.parts, tile.rows, tile.columns});
      const std::string room = code.pointer(partial_sums.buffer, true);
      sharing = fmt::format("{}, {}, {}, {}", number(tiling.parts), number(tiling.stages_per_part), room,
                            code.pointer(p.counters(), true));
    }
    code.line("Tile<{}, {}, {}, {}, {}, {}, {}, {}>::compute<{}, {}, {}, {}>(*this, {}, {{{}}});",
              c.allows_tf32 ? "tf32" : type_name(c.left.dtype), tile.rows, tile.columns, tile.warps_down,
              tile.warps_across, tile.slices, tile.chunks, tile.stages, runs.length, runs.count, has_weights(p, c),
              tiling.is_shared, extent_of(c), sharing);
  });
  return std::move(code).finish({{tiling.count, tiling.parts, 1}, kThreads, tiling.shared_bytes()},
                                tiling.blocks_per_multiprocessor());
}

/// The type in which sums wrap or round as those of `dtype` do.
DType sum_type(DType dtype) {
  if (is_float(dtype)) return working_type(dtype);
  return size_of(dtype) == 8 ? DType::kU64 : DType::kU32;
}

Launch thin_kernel(const Planner& p, const Contraction& c, const Epilogue& epilogue) {
  const int64_t rows = c.rows == 1 ? 1 : 4;
  const auto lanes = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp<int64_t>(chunks_of(c) / 2, 1, 32)));
  const DType sum = sum_type(c.left.dtype);
  Code code = p.code();
  code.include("thin_product.cuh");
  write_factors(code, c);
  write_finish(code, c, epilogue, sum, {1, rows, 1});
  code.function("void run()", [&] {
    code.line("multiply_thin<{}, {}, {}, {}, {}>(*this, {});", type_name(c.left.dtype), type_name(sum), rows, lanes,
              has_weights(p, c), extent_of(c));
  });
  const int64_t teams = c.batches * ceil_div(c.rows, rows) * c.columns;
  return std::move(code).finish({{ceil_div(teams, kThreads / lanes), 1, 1}, kThreads});
}

/// Absent where the chip or the arithmetic has no room for the tile.
std::optional<Tiling> fitted(Tile tile, const Contraction& c, const Chip& chip) {
  // Plain arithmetic needs registers for four elements of each row.
  if (tile.sum_bytes() > chip.shared_bytes || (!uses_tensor_cores(c) && tile.sums_per_thread() > 64))
    return std::nullopt;
  while (tile.chunks / 2 >= std::max({chunks_of(c), int64_t{4}, 2 * tile.slices})) tile.chunks /= 2;
  // More stages help only where copies are asynchronous.
  tile.stages = chip.capability < 80 ? 2 : std::min(tile.stages, chip.shared_bytes / tile.stage_bytes());
  if (tile.stages < 2 || tile.stages * tile.stage_bytes() > chip.shared_bytes) return std::nullopt;
  return Tiling{tile, c.batches * ceil_div(c.rows, tile.rows) * ceil_div(c.columns, tile.columns),
                ceil_div(chunks_of(c), tile.chunks)};
}

// The rates follow from an H100's specifications, not from measurement. They only choose what the tuner tries.
double cycles_of(const Tiling& tiling, const Contraction& c, const Chip& chip) {
  constexpr double kLatency = 700;
  constexpr double kCacheBytesPerCycle = 32;
  constexpr double kSharedBytesPerCycle = 128;
  const double products_per_cycle = is_half(c.left.dtype) ? 1200 : (c.allows_tf32 ? 500 : 100);

  const Tile& tile = tiling.tile;
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double area = real(tile.rows * tile.columns);
  const double arithmetic = area * real(tile.chunks * chunk_size(c.left.dtype)) / products_per_cycle;
  const int64_t line_bytes = tile.chunks * kChunkBytes;
  const double fetching = real((std::min(tile.rows, c.rows) + std::min(tile.columns, c.columns)) * line_bytes);
  const double passing =
      real((tile.rows * (tile.warps_across + 1) + tile.columns * (tile.warps_down + 1)) * line_bytes);
  const double stage = std::max(arithmetic + passing / kSharedBytesPerCycle / 2, fetching / kCacheBytesPerCycle);
  const double work = stage * real(tiling.stages_per_part) + area * real(tile.slices + 1) / 32;

  const int64_t blocks = ceil_div(tiling.count * tiling.parts, chip.multiprocessors);
  const int64_t resident =
      std::min<int64_t>(tiling.blocks_per_multiprocessor(), chip.shared_bytes / tiling.shared_bytes());
  const double waiting = 2 * kLatency + 60 * real(tiling.stages_per_part);
  const double gathering = tiling.is_shared ? 3 * kLatency + real(tiling.parts + 4 * blocks) * area * 4 / 64 : 0;
  return real(blocks) * work + real(ceil_div(blocks, resident)) * waiting + gathering;
}

/// `whole` with its depth shared among the most promising number of blocks.
Tiling shared_out(const Tiling& whole, const Contraction& c, const Chip& chip) {
  constexpr int64_t kMostParts = 32;
  std::optional<Tiling> best;
  for (int64_t parts = 2; parts <= kMostParts; ++parts) {
    const int64_t stages = ceil_div(whole.stages_per_part, parts);
    const Tiling next{whole.tile, whole.count, stages, true, ceil_div(whole.stages_per_part, stages)};
    if (!best || cycles_of(next, c, chip) < cycles_of(*best, c, chip)) best = next;
  }
  return *best;
}

}  // namespace

std::vector<Option> contraction_options(Planner& p, const Contraction& contraction, const Epilogue& epilogue) {
  const auto c = std::make_shared<const Contraction>(contraction);
  const Option thin{"thin", [&p, c, &epilogue] { return Candidate{.launches = {thin_kernel(p, *c, epilogue)}}; }};
  if (working_type(c->left.dtype) != DType::kF32) return {thin};

  std::vector<Estimate> estimates;
  const auto add = [&](const Tiling& tiling) {
    const std::string name = fmt::format("{} {}x{}{}", uses_tensor_cores(*c) ? "mma" : "fma", tiling.tile.rows,
                                         tiling.tile.columns, tiling.is_shared ? " split" : "");
    const auto write = [&p, c, tiling, &epilogue] {
      return Candidate{.launches = {tile_kernel(p, *c, tiling, epilogue)}};
    };
    estimates.push_back({cycles_of(tiling, *c, p.chip()), {name, write}});
  };
  // More tiles than this fill the chip by themselves.
  const int64_t most_shared = std::min<int64_t>(kCounters, 4 * p.chip().multiprocessors);
  for (const Tile& tile : kTiles) {
    const std::optional<Tiling> tiling = fitted(tile, *c, p.chip());
    if (!tiling) continue;
    add(*tiling);
    // The last block would take too long over the parts of a larger tile.
    if (tiling->count <= most_shared && tile.sums_per_thread() <= 64) add(shared_out(*tiling, *c, p.chip()));
  }
  std::vector<Option> options = ranked(std::move(estimates));
  if (std::min(c->rows, c->columns) <= 4) {
    for (Option& option : std::span(options).subspan(2)) option.is_spare = true;
    options.insert(options.begin(), thin);
  }
  return options;
}

std::vector<Option> ranked(std::vector<Estimate> estimates) {
  // Each that is tried has to be compiled, which is most of a cold start.
  constexpr size_t kMostTried = 4;
  constexpr double kWorstTried = 1.4;
  std::ranges::stable_sort(estimates, {}, &Estimate::cycles);
  std::vector<Option> options;
  for (Estimate& estimate : estimates) {
    estimate.option.is_spare = options.size() >= kMostTried || estimate.cycles > kWorstTried * estimates[0].cycles;
    options.push_back(std::move(estimate.option));
  }
  return options;
}

}  // namespace strop::cuda
