#pragma once

#include <functional>
#include <mutex>
#include <unordered_map>

#include "backends/cpu/device.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/weight_cache.h"
#include "graph/graph.h"

namespace strop::cpu {

/// Right operands of one layout, such as the groups of a convolution, to be packed one after the other.
struct Matrices {
  bool operator==(const Matrices&) const = default;

  /// The words that each takes once packed.
  int64_t packed_size(const Kernels& kernels) const {
    return layout.packed_rows() * Panels(kernels, layout.columns).padded_columns();
  }
  void pack(const Kernels& kernels, ThreadPool& pool, const void* from, float* to) const;

  MatrixLayout layout;
  Ints offsets = {0};
  /// The source's axes in the order that `layout` takes them to lie in. Empty stands for row-major.
  Ints order;
};

/// A back end's packed weights. They lie in the order of their first use, on huge pages, so that fetching past the end
/// of one layer's fetches the next one's.
class Weights {
 public:
  /// Gives the arithmetic that a node's products with constant float weights are asked to have.
  using Wanted = std::function<Arithmetic(const Node&)>;

  Weights(Device& device, Wanted wanted, std::optional<WeightCache> cache)
      : device_(device), wanted_(std::move(wanted)), cache_(std::move(cache)) {}

  const Kernels& kernels() const { return device_.kernels; }
  ThreadPool& pool() const { return device_.pool; }

  /// The arithmetic for a node's product with constant weights: the one that is wanted, unless it would not pay or be
  /// too coarse there. The rows of the left operand are contiguous over `merged_taps` taps.
  Arithmetic arithmetic_for(const Node& node, const MatrixLayout& layout, int64_t merged_taps = 1) const;
  Arithmetic wanted(const Node& node) const { return wanted_(node); }
  /// Whether so few columns are faster as `kThinF32`.
  bool is_thin(const MatrixLayout& layout, int64_t merged_taps = 1) const;

  /// Whether input `index` is a float constant that `pack` can take.
  static bool can_pack(const Node& node, size_t index);
  /// Packs a node's constant input, and lets go of the constant once all its readers have.
  const float* pack(const Node& node, size_t index, const Matrices& matrices);
  /// Packs a tensor that was made from that input, whose elements are taken as 32-bit words.
  const float* pack_instead(const Node& node, size_t index, const Tensor& words, const Matrices& matrices);

  /// Says that the node no longer needs a constant input. It is freed once no reader does.
  void release(const Node& node, size_t index);

  /// Another form of the weights at `packed`, which is made when a plan first asks for it. It is safe among threads.
  const float* variant(const float* packed, int form, int64_t size, const std::function<void(float*)>& make);

 private:
  struct Packed {
    Matrices matrices;
    const float* data;
  };

  /// What the cache knows packed weights by.
  struct Entry {
    std::string name;
    uint64_t key = 0;
  };

  float* take(int64_t words);
  const float* pack_words(const Tensor& words, const Matrices& matrices);
  /// From the cache, or else made.
  const float* obtain(Entry entry, int64_t size, const std::function<void(float*)>& make);

  Device& device_;
  Wanted wanted_;
  std::optional<WeightCache> cache_;
  std::unordered_map<const float*, Entry> entries_;
  size_t entries_made_ = 0;
  std::vector<std::shared_ptr<std::byte>> chunks_;
  size_t total_bytes_ = 0;
  std::span<float> unused_;
  std::unordered_multimap<const Value*, Packed> packed_;
  std::unordered_map<const Value*, size_t> packed_uses_;

  std::mutex variants_mutex_;
  std::unordered_multimap<const float*, std::pair<int, const float*>> variants_;
};

}  // namespace strop::cpu
