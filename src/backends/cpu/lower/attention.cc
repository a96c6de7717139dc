#include <algorithm>

#include "backends/cpu/lower/lowerings.h"
#include "ops/matrix.h"

namespace strop::cpu {
namespace {

// Queries whose scores are in cache at once.
constexpr int64_t kBlockQueries = 9 * kTileRows;
// With fewer queries than this, packing the keys and values would cost more than it saves.
constexpr int64_t kFewQueries = 4;

constexpr int64_t kMostPrefetchedKeys = 256;

/// A matrix for each head.
struct Heads {
  Heads(const View& view, const Shape& batch) : address(view.address()) {
    Shape shape = batch;
    shape.insert(shape.end(), view.shape.end() - 2, view.shape.end());
    const View all = view.broadcast_to(shape);
    offsets = leading_offsets(all, batch.size());
    row_stride = all.strides[batch.size()];
    column_stride = all.strides.back();
  }

  float* row(const Frame& frame, int64_t head, int64_t index) const {
    return frame.at(address) + offsets[head] + index * row_stride;
  }

  Address address;
  Ints offsets;
  int64_t row_stride;
  int64_t column_stride;
};

/// A task takes some queries of one head. Their scores never leave the cache, and the softmax's division is left until
/// the few outputs.
struct Attention {
  int64_t score_pitch() const { return round_up(keys, kMaxLanes) + kMaxLanes; }
  int64_t packed_keys() const { return Runs(arithmetic, depth).size() * round_up(keys, kMaxLanes); }
  int64_t packed_values() const { return Runs(arithmetic, keys).size() * round_up(width, kMaxLanes); }
  int64_t narrowed_pitch() const { return narrows(arithmetic) ? Runs(arithmetic, std::max(depth, keys)).size() : 0; }
  int64_t scratch_size() const {
    return round_up(in_place ? score_pitch() + 2 * keys
                             : packed_keys() + packed_values() + kBlockQueries * (score_pitch() + narrowed_pitch()),
                    kMaxLanes);
  }

  /// A head's rows are short and far apart, so the hardware does not see them coming.
  void prefetch(const Frame& frame, int64_t head, Share queries, Share some_keys) const {
    const auto fetch = [&](const Heads& matrix, int64_t stride, Share rows, int64_t length) {
      for (int64_t r = rows.begin; r < rows.end; ++r) {
        for (int64_t i = 0; i < length; i += kMaxLanes)
          __builtin_prefetch(matrix.row(frame, head, 0) + r * stride + i, 0, 2);
      }
    };
    fetch(q, q.row_stride, queries, depth);
    if (kt.row_stride == 1) fetch(kt, kt.column_stride, some_keys, depth);
    if (v.column_stride == 1) fetch(v, v.row_stride, some_keys, width);
  }

  /// Turns the scores of some queries into weights, and gives what each row must be divided by.
  void weigh(const Frame& frame, int64_t head, Share queries, float* scores, float* sums) const {
    frame.kernels.exponentiate_rows(scores, score_pitch(), queries.size(), keys, scale,
                                    mask ? mask->row(frame, head, queries.begin) : nullptr, mask ? mask->row_stride : 0,
                                    sums);
    for (int64_t r = 0; nan_to_zero && r < queries.size(); ++r) {
      if (!std::isnan(sums[r])) continue;
      std::fill_n(scores + r * score_pitch(), keys, 0.0F);
      sums[r] = 1;
    }
  }

  void run_in_place(const Frame& frame, int64_t head, Share queries, float* scratch) const {
    auto** values = reinterpret_cast<const float**>(scratch + score_pitch());
    for (int64_t key = 0; key < keys; ++key) values[key] = v.row(frame, head, key);
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      frame.kernels.dots(q.row(frame, head, query), kt.row(frame, head, 0), kt.column_stride, keys, depth, scratch);
      float sum = 0;
      weigh(frame, head, Share::between(query, query + 1), scratch, &sum);
      frame.kernels.blend(values, scratch, keys, out.row(frame, head, query), width);
      frame.kernels.divide_rows(out.row(frame, head, query), 0, 1, width, &sum);
    }
  }

  void run_packed(const Frame& frame, int64_t head, Share queries, float* scratch) const {
    const Kernels& kernels = frame.kernels;
    float* const key_panels = scratch;
    float* const value_panels = key_panels + packed_keys();
    float* const scores = value_panels + packed_values();
    float* const narrowed = narrows(arithmetic) ? scores + kBlockQueries * score_pitch() : nullptr;
    const Share all_keys(Panels(kernels, keys).count(), 1, 0);
    const Share all_values(Panels(kernels, width).count(), 1, 0);
    pack(kernels, {depth, keys, kt.row_stride, kt.column_stride, 1, 0, arithmetic}, kt.row(frame, head, 0), key_panels,
         all_keys);
    pack(kernels, {keys, width, v.row_stride, v.column_stride, 1, 0, arithmetic}, v.row(frame, head, 0), value_panels,
         all_values);

    const int64_t blocks = ceil_div(queries.size(), kBlockQueries);
    for (int64_t i = 0; i < blocks; ++i) {
      const Share block = queries.part(blocks, i);
      const Share rows(block.size(), 1, 0);
      const int64_t first = block.begin;
      multiply(kernels,
               {.arithmetic = arithmetic,
                .depth = depth,
                .columns = keys,
                .a = q.row(frame, head, first),
                .a_stride = q.row_stride,
                .b = key_panels,
                .c = scores,
                .c_stride = score_pitch(),
                .narrowed_rows = narrowed},
               rows, all_keys);
      float sums[kBlockQueries];
      if (head + 1 < std::ssize(q.offsets) && keys <= kMostPrefetchedKeys)
        prefetch(frame, head + 1, block, Share(keys, blocks, i));
      weigh(frame, head, block, scores, sums);
      multiply(kernels,
               {.arithmetic = arithmetic,
                .depth = keys,
                .columns = width,
                .a = scores,
                .a_stride = score_pitch(),
                .b = value_panels,
                .c = out.row(frame, head, first),
                .c_stride = out.row_stride,
                .narrowed_rows = narrowed},
               rows, all_values);
      kernels.divide_rows(out.row(frame, head, first), out.row_stride, block.size(), width, sums);
    }
  }

  Heads q, kt, v, out;
  std::optional<Heads> mask;
  int64_t depth;
  int64_t keys;
  int64_t width;
  float scale;
  bool nan_to_zero;
  /// Whether keys and values are read where they lie.
  bool in_place = false;
  Arithmetic arithmetic = Arithmetic::kF32;
};

View with_contiguous_rows(Planner& p, const View& view) {
  return view.is_dense(Ints{std::ssize(view.shape) - 1}) ? view : p.arranged(view, row_major(view.rank()));
}

bool lower_attention(Planner& p, const ScaledAttention& op, Arithmetic wanted) {
  const auto inputs = p.node().inputs();
  if (!std::all_of(inputs.begin(), inputs.end(), [&](const Value* v) { return v == nullptr || p.is_float(v); }))
    return false;
  const Shape shape = p.shape(p.output());
  const Shape batch(shape.begin(), shape.end() - 2);
  const int64_t queries = shape[batch.size()];
  const int64_t keys = p.shape(p.input(2)).end()[-2];
  if (p.shape(p.input(1)).back() != keys) return false;

  const View q = with_contiguous_rows(p, p.view(p.input(0)));
  const View kt = p.view(p.input(1));
  const View v = p.view(p.input(2));
  // Laid out like the queries, the heads need no copy to be joined again.
  const View out = p.allocate(
      DType::kF32, shape,
      q.rank() == shape.size() ? with_innermost(q.order(), {std::ssize(batch) + 1}) : row_major(shape.size()));
  Attention attention{{q, batch},     {kt, batch}, {v, batch},   {out, batch}, std::nullopt,
                      q.shape.back(), keys,        shape.back(), op.scale,     op.nan_to_zero};
  std::vector<uint32_t> buffers = {q.buffer, kt.buffer, v.buffer, out.buffer};
  if (p.input(3) != nullptr) {
    View mask = p.view(p.input(3));
    Shape mask_shape = mask.shape;
    mask_shape.insert(mask_shape.begin(), 2 - std::min<size_t>(mask.rank(), 2), 1);
    mask_shape.back() = keys;
    mask = with_contiguous_rows(p, mask.broadcast_to(mask_shape));
    attention.mask.emplace(mask, batch);
    buffers.push_back(mask.buffer);
  }
  attention.in_place = queries < kFewQueries && attention.kt.row_stride == 1 && attention.v.column_stride == 1;

  // Smaller products do not repay the narrowing of all four operands.
  if (std::min(queries, keys) >= 64 && std::min(attention.depth, attention.width) >= 32) attention.arithmetic = wanted;

  const int64_t heads = element_count(batch);
  const double cycles = static_cast<double>(heads * (queries + kFewQueries)) *
                        static_cast<double>(keys * (attention.depth + attention.width)) / 16;
  // Heads are cut only where whole ones would leave threads idle, since each part packs the keys again.
  const bool balanced = heads % p.threads() == 0 || heads >= 8 * int64_t{p.threads()};
  const int64_t parts = balanced ? 1 : std::min<int64_t>(p.threads(), ceil_div(queries, kBlockQueries));
  const int64_t tasks = p.tasks(heads * parts, cycles);
  const View scratch = p.allocate(DType::kF32, {p.threads(), attention.scratch_size()}, row_major(2));
  buffers.push_back(scratch.buffer);

  const KernelInfo info = p.info(fmt::format("attention{}", suffix_of(attention.arithmetic)));
  p.emit(info, buffers, [=, attention = std::move(attention), scratch = scratch.address()](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int thread) {
      const Share share(heads * parts, tasks, task);
      float* const own = frame.at(scratch) + thread * attention.scratch_size();
      for (int64_t unit = share.begin; unit < share.end; ++unit) {
        const Share part(queries, parts, unit % parts);
        attention.in_place ? attention.run_in_place(frame, unit / parts, part, own)
                           : attention.run_packed(frame, unit / parts, part, own);
      }
    });
  });
  p.define(p.output(), out);
  return true;
}

}  // namespace

Lowering find_attention(const Node& node, Weights& weights) {
  const auto* op = node.as<ScaledAttention>();
  if (op == nullptr) return {};
  return [op, wanted = weights.wanted(node)](Planner& p) { return lower_attention(p, *op, wanted); };
}

}  // namespace strop::cpu
