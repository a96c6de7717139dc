#pragma once

#include "ops/operator.h"
#include "ops/window.h"

// Operators that read or write at positions that another input gives. Gather itself is in `movement.h`.

namespace strop {

struct IndexedRuns;

struct GatherElements : Operator {
  explicit GatherElements(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t axis;
};

struct GatherND : Operator {
  explicit GatherND(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t batch_axes;
};

/// The inputs are the data, the indices and the updates, which apply in row-major order.
struct Scatter : Operator {
  /// A mean counts the data's own element.
  enum class Reduction { kNone, kAdd, kMul, kMax, kMin, kMean };

  explicit Scatter(const Node& node);

  Reduction reduction;

 protected:
  void infer_output(Facts in, Fact& y) const;
  void scatter(const Call& call, const IndexedRuns& runs) const;
};

struct ScatterElements : Scatter {
  explicit ScatterElements(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t axis;
};

struct ScatterND : Scatter {
  using Scatter::Scatter;
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

/// Scatters its first input over zeros. The indices count through the whole output.
struct MaxUnpool : Operator {
  explicit MaxUnpool(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  [[noreturn]] static void fail_on_index(int64_t index, const Fact& y);

 private:
  WindowAttributes attributes_;
};

/// Writes new positions into a cache, from a start of its own for each sample of the batch.
struct TensorScatter : Operator {
  explicit TensorScatter(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// Fails unless `count` positions can be written from `start`.
  void check_start(int64_t start, int64_t count, int64_t capacity) const;

  int64_t axis;
  bool circular;
};

/// `strop.ExtendCache(fresh, starts, total, past?)`: each batch row holds `starts[row]` entries of `past`, then those
/// of `fresh`, then zeros. Entries lie along axis 2, where the result is as long as `past`, or `total` if that is more.
struct ExtendCache : Operator {
  explicit ExtendCache(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  static void check_start(int64_t start, int64_t added, int64_t past_length, int64_t length);
};

struct ReverseSequence : Operator {
  explicit ReverseSequence(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  static void check_length(int64_t length, int64_t steps);

  /// 0 or 1. The other is the time axis.
  int64_t batch_axis;
};

}  // namespace strop
