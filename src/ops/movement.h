#pragma once

#include "ops/operator.h"

namespace strop {

/// The operators whose first output holds the first input's elements in the same order: Identity, Reshape, Flatten,
/// Squeeze and Unsqueeze. They differ only in `infer`.
struct Reshaping : Operator {
  void reference(const Call& call) const override;
  Cost cost(Facts /*in*/, std::span<const Fact> /*out*/) const override { return {}; }
};

struct Transpose : Operator {
  explicit Transpose(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// Output axis `i` is input axis `permutation(rank)[i]`. Fails unless the attribute is a permutation of that rank.
  Ints permutation(size_t rank) const;

 private:
  std::optional<Ints> permutation_;
};

struct Slice : Operator {
  /// `count` elements of one axis from `start`, which is in range unless `count` is 0. `step` may be negative.
  struct Range {
    Dim start;
    Dim count;
    int64_t step = 1;
  };

  explicit Slice(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// One range for every axis of the input. Throws `Unknown` if the axes or steps are not known.
  std::vector<Range> ranges(Facts in) const;

 private:
  bool from_attributes_;
  Ints starts_, ends_, axes_;
};

/// The parts' sizes are those of the outputs' facts.
struct Split : Operator {
  explicit Split(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t axis;

 private:
  Ints sizes_;
  bool last_may_be_smaller_;
};

struct Concat : Operator {
  explicit Concat(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  int64_t axis;
};

struct Expand : Operator {
  explicit Expand(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

struct Tile : Operator {
  explicit Tile(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
};

struct Gather : Operator {
  explicit Gather(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  int64_t axis;
};

struct Pad : Operator {
  enum class Mode { kConstant, kReflect, kEdge, kWrap };

  explicit Pad(const Node& node);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;

  /// The amounts before every axis, then after every axis; a negative one crops. Throws `Unknown` if the axes are not
  /// known.
  Dims amounts(Facts in) const;
  /// The scalar that constant mode pads with, in the input's type. Throws `Unknown` unless it is a constant.
  Tensor fill(Facts in) const;

  Mode mode;

 private:
  bool from_attributes_;
  Ints amounts_;
  float fill_ = 0;
};

/// Turns an index that may count from the end into a position on an axis of `size`, and fails if it is out of range.
int64_t resolve_index(int64_t index, int64_t size);

}  // namespace strop
