#include <algorithm>

#include "backends/cuda/lower/lowerings.h"
#include "ops/matrix.h"

namespace strop::cuda {
namespace {

constexpr int kWarps = 4;
// The side of the exact kernel's tiles.
constexpr int64_t kSide = 64;

struct Attention {
  int64_t blocks_of(int block_rows) const { return element_count(batch) * ceil_div(rows, block_rows); }

  /// The keys are rows of `k`. There may be no mask.
  Expr q, k, v, mask;
  Shape batch;
  int64_t rows, keys, depth, width;
  /// The type of scores and sums.
  DType type;
  const ScaledAttention* op;
};

/// Writes the functions that `attention.cuh` asks of `Op`.
class Writer {
 public:
  /// The kernel stages rows as `staged`, padded to a multiple of `side`, and has up to `lanes` neighbouring results.
  Writer(const Planner& p, const Attention& job, const Epilogue& epilogue, DType staged, int64_t side, int lanes)
      : code_(p.code()), job_(job), staged_(staged), side_(side) {
    code_.include("attention.cuh");
    while (job.width % lanes != 0) lanes /= 2;
    code_.member(fmt::format("static constexpr int kLanes = {};", lanes));
    code_.member(
        fmt::format("static constexpr bool kHasMask = {}, kNanToZero = {};", job.mask != nullptr, job.op->nan_to_zero));
    for (const auto& size :
         {std::pair("rows", job.rows), {"keys", job.keys}, {"depth", job.depth}, {"width", job.width}}) {
      code_.function(fmt::format("Idx {}()", size.first), [&] { code_.line("return {};", number(size.second)); });
    }
    code_.function(fmt::format("{} scale()", type_name(job.type)),
                   [&] { code_.line("return {};", literal(job.op->scale, job.type).text); });
    write_staging("q", *job.q);
    write_staging("k", *job.k);
    write_staging("v", *job.v);
    write_mask();
    write_results(epilogue, lanes);
  }

  Candidate finish(const std::string& statement, int64_t blocks, int64_t shared_bytes = 0) && {
    code_.function("void run()", [&] { code_.line("{}", statement); });
    return {.launches = {std::move(code_).finish({{blocks, 1, 1}, 32 * kWarps, shared_bytes})}};
  }

 private:
  Index batch() { return code_.index("batch", element_count(job_.batch)); }

  Index clamped(std::string_view name, int64_t count) {
    return code_.index(fmt::format("smaller<Idx>({}, {})", name, number(count - 1)), count);
  }

  Position position_in(const Formula& x, const Index& row, const Index& column) {
    Position at = position_of(batch(), job_.batch);
    at.insert(at.end(), {row, column});
    return broadcast_position(at, x.shape);
  }

  /// Whether its rows consist of whole, aligned packs that need no conversion.
  bool can_copy(const Formula& x) const {
    if (!x.view || x.view->dtype != staged_ || x.view->strides.back() != 1) return false;
    bool is_aligned = x.view->offset % code_.lanes == 0 && x.shape.back() % code_.lanes == 0 && x.shape.back() > 0;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis)
      is_aligned &= x.shape[axis] == 1 || x.view->strides[axis] % code_.lanes == 0;
    return is_aligned;
  }

  void write_staging(std::string_view name, const Formula& x) {
    const int lanes = code_.lanes = 16 / static_cast<int>(size_of(staged_));
    const int64_t rows = x.shape.end()[-2];
    const int64_t columns = x.shape.back();
    code_.function(fmt::format("void stage_{}(Idx batch, Idx row, Idx pack, {}* to)", name, type_name(staged_)), [&] {
      const Index row = clamped("row", rows);
      const Index first = Index::variable("pack", round_up(std::max<int64_t>(columns, 1), side_) / lanes) * lanes;
      const std::string has_row = code_.let(DType::kBool, "row < " + number(rows)).text;
      const auto is_inside = [&](int lane) { return code_.both(has_row, code_.within(first + lane, columns)); };
      if (can_copy(x))
        return code_.line("copy_async(to, {}, {});", code_.address(*x.view, position_in(x, row, first)), is_inside(0));
      std::string values;
      for (int lane = 0; lane < lanes; ++lane) {
        const auto element = [&] { return x.at(code_, position_in(x, row, first + lane)); };
        values += ", " + code_.when(is_inside(lane), element, literal(0, job_.type)).text;
      }
      code_.line("store(to{});", values);
    });
  }

  void write_mask() {
    code_.lanes = 2;
    code_.function(fmt::format("void mask(Idx batch, Idx row, Idx pair, {}* bias)", type_name(job_.type)), [&] {
      const Index row = clamped("row", job_.rows);
      const Index first = clamped("pair", ceil_div(job_.keys, 2)) * 2;
      for (int i = 0; i < 2; ++i) {
        const auto element = [&] { return job_.mask->at(code_, position_in(*job_.mask, row, first + i)); };
        const std::string is_read = job_.mask ? code_.within(first + i, job_.keys) : "false";
        code_.line("bias[{}] = {};", i, code_.when(is_read, element, literal(0, job_.type)).text);
      }
    });
  }

  void write_results(const Epilogue& epilogue, int lanes) {
    const std::string_view type = type_name(job_.type);
    code_.function(fmt::format("void write(Idx batch, Idx row, Idx pack, const {}* results)", type), [&] {
      std::vector<Scalar> results;
      for (int lane = 0; lane < lanes; ++lane)
        results.push_back(code_.let(job_.type, fmt::format("results[{}]", lane)));
      const Index row = batch() * job_.rows + Index::variable("row", job_.rows);
      epilogue.write(code_, row * job_.width + Index::variable("pack", job_.width / lanes) * lanes, results);
    });
  }

  Code code_;
  const Attention& job_;
  DType staged_;
  int64_t side_;
};

/// The arguments of `TensorAttention`.
struct Tiling {
  int block_rows() const { return kWarps / splits * tiles * 16; }
  int64_t block_keys() const { return int64_t{splits} * keys; }

  int64_t shared_bytes(int stages = 2) const {
    const int64_t operands = 2 * (block_rows() * (depth + 8) + stages * block_keys() * (depth + width + 16));
    return std::max(operands, 4 * splits * block_rows() * (width + 8));
  }

  int64_t depth, width;
  int tiles, keys, splits;
};

/// The likeliest first. It is empty where the heads are too large for registers or shared memory.
std::vector<Tiling> tilings_for(const Attention& job, const Chip& chip) {
  const int64_t depth = round_up(std::max<int64_t>(job.depth, 1), 16);
  const int64_t width = round_up(job.width, 16);
  if (std::max(depth, width) > 256) return {};
  const auto tiling = [&](int tiles, int keys, int splits) { return Tiling{depth, width, tiles, keys, splits}; };
  const auto fits = [&](const Tiling& each) {
    return each.shared_bytes() <= chip.shared_bytes && each.tiles * width <= (each.tiles > 1 ? 128 : 256);
  };
  const Tiling plain = tiling(1, width <= 128 && fits(tiling(1, 64, 1)) ? 64 : 32, 1);
  std::vector<Tiling> tilings = {plain, tiling(2, 32, 1), tiling(1, 32, 4), tiling(1, 32, 2)};
  // Where blocks of 64 rows would leave multiprocessors or warps idle, the warps share out the keys instead.
  if (job.blocks_of(64) < chip.multiprocessors || job.rows <= 32) {
    std::rotate(tilings.begin(), tilings.begin() + 2, tilings.end());
    if (job.rows > 16 && job.blocks_of(32) >= chip.multiprocessors)
      tilings = {tilings[1], plain, tilings[0], tilings[3]};
  }
  std::erase_if(tilings, std::not_fn(fits));
  return tilings;
}

std::vector<Option> tensor_options(const Planner& p, const Attention& job, const Epilogue& epilogue, DType half) {
  std::vector<Option> options;
  for (const Tiling& by : tilings_for(job, p.chip())) {
    const auto write = [&, by, half] {
      const std::string statement =
          fmt::format("TensorAttention<Op, {}, {}, {}, {}, {}, {}>(*this).run<{}>();", type_name(half), by.depth,
                      by.width, by.tiles, by.keys, by.splits, by.shared_bytes());
      // With one tile of keys, the second stage is never touched.
      const int64_t shared_bytes = by.shared_bytes(job.keys > by.block_keys() ? 2 : 1);
      return Writer(p, job, epilogue, half, 16, 8).finish(statement, job.blocks_of(by.block_rows()), shared_bytes);
    };
    options.push_back({fmt::format("mma {}x{}", by.block_rows(), by.block_keys()), write, options.size() >= 2});
  }
  return options;
}

Option exact_option(const Planner& p, const Attention& job, const Epilogue& epilogue) {
  const bool is_large = job.type == DType::kF32 && job.rows > 16 && job.blocks_of(32) >= 2 * p.chip().multiprocessors;
  const int block_rows = is_large ? 32 : 16;
  const auto write = [&, block_rows] {
    return Writer(p, job, epilogue, job.type, kSide, 2)
        .finish(fmt::format("attend_exactly<{}, {}>(*this);", type_name(job.type), block_rows / kWarps),
                job.blocks_of(block_rows) * ceil_div(job.width, kSide));
  };
  return {fmt::format("fma {}x{}", block_rows, kSide), write};
}

/// The type that tensor cores may take the operands in.
std::optional<DType> half_type(const Planner& p, DType dtype) {
  // Tensor cores round the softmax's weights, which a model in 16 bits is spared too unless its user asks.
  if (p.precision() != Precision::kF16 && p.precision() != Precision::kBF16) return std::nullopt;
  const DType type = p.storage_type({.dtype = dtype, .narrow = true});
  return type == DType::kF16 || (type == DType::kBF16 && p.chip().capability >= 80) ? std::optional(type)
                                                                                    : std::nullopt;
}

void lower_attention(Planner& p, const ScaledAttention& op) {
  const Shape shape = p.shape(p.output());
  const DType dtype = p.fact(p.output()).dtype;
  const Shape kt = p.shape(p.input(1));
  if (kt.back() == 0) {
    Formula zeros = derived_from({}, shape, dtype);
    zeros.at = [dtype](Code&, const Position&) { return literal(0, dtype); };
    return p.define(p.output(), std::move(zeros));
  }
  Ints swap = row_major(kt.size());
  std::swap(swap.end()[-2], swap.back());
  // Each block of rows reads all the keys and values.
  std::vector<Expr> operands = {p.formula(p.input(0)), share(permuted(p.reusable(p.input(1)), swap)),
                                p.reusable(p.input(2))};
  if (const Value* mask = p.input(3)) {
    // It may need the range of f32.
    if (p.held(mask)->narrow && !p.held(mask)->view) p.stored(mask, dtype);
    operands.push_back(p.reusable(mask));
  }
  const Attention job{.q = operands[0],
                      .k = operands[1],
                      .v = operands[2],
                      .mask = operands.size() > 3 ? operands[3] : nullptr,
                      .batch = {shape.begin(), shape.end() - 2},
                      .rows = shape.end()[-2],
                      .keys = kt.back(),
                      .depth = kt.end()[-2],
                      .width = shape.back(),
                      .type = working_type(dtype),
                      .op = &op};
  const auto emit = [job, half = half_type(p, dtype)](Planner& planner, const Epilogue& epilogue) {
    std::vector<Option> options = half ? tensor_options(planner, job, epilogue, *half) : std::vector<Option>();
    if (options.empty()) options.push_back(exact_option(planner, job, epilogue));
    planner.emit(epilogue.info, options);
  };
  Formula result = p.produce(shape, dtype, row_major(shape.size()), operands, emit);
  result.narrow = true;
  p.define(p.output(), std::move(result));
}

}  // namespace

Offer find_attention(const Node& node) { return offer_for(node, lower_attention); }

}  // namespace strop::cuda
