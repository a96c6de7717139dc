#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/narrowing_error.h"
#include "backends/cpu/planner.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/version.h"

namespace strop::cpu {
namespace {

// Raise this with any change to how weights are packed, so that cached ones are made again.
constexpr int kPackingRevision = 1;

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size()};
}

}  // namespace

void Matrices::pack(const Kernels& kernels, ThreadPool& pool, const void* from, float* to) const {
  constexpr int64_t kWordsPerTask = 1 << 14;
  const Panels cut(kernels, layout.columns);
  const int64_t panels = cut.count();
  const int64_t size = packed_size(kernels);
  const int64_t units = std::ssize(offsets) * panels;
  // A large matrix whose columns lie end to end leaves its file's pages behind as it goes.
  constexpr int64_t kWordsPerRelease = 1 << 20;
  const bool releases =
      offsets.size() == 1 && size > 4 * kWordsPerRelease && layout.column_stride == layout.taps * layout.depth;
  const int64_t most_tasks = std::max(4 * int64_t{pool.threads()}, releases ? size / kWordsPerRelease : 0);
  const int64_t tasks = std::clamp<int64_t>(std::ssize(offsets) * size / kWordsPerTask, 1, std::min(units, most_tasks));
  pool.run(tasks, [&](int64_t task, int) {
    const Share share(units, tasks, task);
    for (int64_t unit = share.begin; unit < share.end; ++unit) {
      const int64_t matrix = unit / panels;
      cpu::pack(kernels, layout, static_cast<const std::byte*>(from) + offsets[matrix] * int64_t{sizeof(float)},
                to + matrix * size, Share::between(unit % panels, unit % panels + 1));
    }
    if (!releases) return;
    const auto start_of = [&](int64_t panel) {
      return static_cast<const char*>(from) +
             std::min(cut.first_column(panel), layout.columns) * layout.column_stride * sizeof(float);
    };
    release_pages({start_of(share.begin), start_of(share.end)});
  });
}

bool Weights::is_thin(const MatrixLayout& layout, int64_t merged_taps) const {
  // Cycles for a tile: multiply-adds and sums across lanes, against a chain of dependent multiply-adds.
  const int64_t vectors = layout.taps / merged_taps * ceil_div(layout.depth * merged_taps, kernels().lanes);
  return layout.columns < kernels().lanes && layout.columns * (4 * vectors + 30) < 3 * layout.taps * layout.depth;
}

Arithmetic Weights::arithmetic_for(const Node& node, const MatrixLayout& layout, int64_t merged_taps) const {
  if (is_thin(layout, merged_taps)) return Arithmetic::kThinF32;
  const Arithmetic wanted = wanted_(node);
  if (!narrows(wanted)) return Arithmetic::kF32;
  // Cycles for each row of the left operand, estimated for Zen 5.
  const auto vectors = static_cast<double>(layout.taps * ceil_div(layout.columns, kernels().lanes));
  const auto depth = static_cast<double>(layout.depth);
  const double saved = vectors * depth / 4;
  const double spent = 0.15 * depth + static_cast<double>(Runs(wanted, layout.depth).count) * (12 + 2 * vectors);
  if (saved <= 1.5 * spent) {
    log(LogLevel::kInfo, "{} stays in f32: it is too small to gain", describe(node));
    return Arithmetic::kF32;
  }
  constexpr double kLargestError = 1e-3;
  const double error = wanted == Arithmetic::kScaledI16Pairs ? estimate_i16_error(node, layout) : 0;
  if (error <= kLargestError) return wanted;
  log(LogLevel::kWarning, "{} stays in f32: its error in i16 is estimated at {:.1e}", describe(node), error);
  return Arithmetic::kF32;
}

bool Weights::can_pack(const Node& node, size_t index) {
  const Value* input = node.input(index);
  return input != nullptr && input->is_constant() && working_type(input->fact.dtype) == DType::kF32 &&
         input->fact.value.size() > 0;
}

float* Weights::take(int64_t words) {
  constexpr size_t kLargestChunk = size_t{64} << 20;
  const auto wanted = static_cast<size_t>(round_up(words, kMaxLanes));
  if (unused_.size() < wanted) {
    // Chunks double, so that a small model stays small. Pages that are never touched cost nothing.
    const size_t bytes = std::max(wanted * sizeof(float), std::min(total_bytes_, kLargestChunk));
    unused_ = {reinterpret_cast<float*>(chunks_.emplace_back(allocate(bytes)).get()), bytes / sizeof(float)};
    total_bytes_ += bytes;
  }
  return std::exchange(unused_, unused_.subspan(wanted)).data();
}

const float* Weights::obtain(Entry entry, int64_t size, const std::function<void(float*)>& make) {
  // Less than this is packed sooner than a file is opened.
  constexpr size_t kSmallestCached = 64 << 10;
  const size_t bytes = size * sizeof(float);
  const bool is_cached = cache_ && bytes >= kSmallestCached;
  const auto* found = is_cached ? static_cast<const float*>(cache_->find(entry.name, entry.key, bytes)) : nullptr;
  if (found == nullptr) {
    float* const made = take(size);
    make(made);
    if (is_cached) cache_->store(entry.name, entry.key, {reinterpret_cast<const char*>(made), bytes});
    found = made;
  }
  if (cache_) entries_.emplace(found, std::move(entry));
  return found;
}

const float* Weights::pack_words(const Tensor& words, const Matrices& matrices) {
  Entry entry;
  if (cache_) {
    const MatrixLayout& layout = matrices.layout;
    const std::string recipe = fmt::format(
        "{} {} {} {} {} {} {} {} {} {} {} {}", kVersion, kPackingRevision, layout.depth, layout.columns,
        layout.depth_stride, layout.column_stride, layout.taps, layout.tap_stride, static_cast<int>(layout.arithmetic),
        to_string(matrices.offsets), to_string(matrices.order), to_string(words.shape()));
    entry = {std::to_string(entries_made_++), checksum(pool(), bytes_of(words), checksum(pool(), recipe, 0))};
  }
  return obtain(std::move(entry), std::ssize(matrices.offsets) * matrices.packed_size(kernels()), [&](float* to) {
    matrices.pack(kernels(), pool(), (matrices.order.empty() ? words : words.transposed(matrices.order)).bytes(), to);
  });
}

void Weights::release(const Node& node, size_t index) {
  Value& constant = *node.input(index);
  release_pages(bytes_of(constant.fact.value));
  // A Constant node's value is computed again for each plan, and so stays.
  if (++packed_uses_[&constant] == constant.uses().size() && constant.producer() == nullptr) constant.fact.value = {};
}

const float* Weights::pack(const Node& node, size_t index, const Matrices& matrices) {
  Value& constant = *node.input(index);
  const auto [first, last] = packed_.equal_range(&constant);
  auto found = std::find_if(first, last, [&](const auto& entry) { return entry.second.matrices == matrices; });
  if (found == last)
    found = packed_.emplace(&constant, Packed{matrices, pack_words(constant.fact.value.cast(DType::kF32), matrices)});
  release(node, index);
  return found->second.data;
}

const float* Weights::pack_instead(const Node& node, size_t index, const Tensor& words, const Matrices& matrices) {
  const float* data = pack_words(words, matrices);
  release(node, index);
  return data;
}

const float* Weights::variant(const float* packed, int form, int64_t size, const std::function<void(float*)>& make) {
  const ForkSafeLock lock(variants_mutex_);
  for (auto [entry, last] = variants_.equal_range(packed); entry != last; ++entry) {
    if (entry->second.first == form) return entry->second.second;
  }
  Entry entry;
  if (cache_) {
    const Entry& source = entries_.at(packed);
    entry = {fmt::format("{}-{}", source.name, form), source.key + form + 1};
  }
  const float* data = obtain(std::move(entry), size, make);
  variants_.emplace(packed, std::pair(form, data));
  return data;
}

}  // namespace strop::cpu
