#pragma once

#include <vector>

#include "ops/elementwise.h"
#include "ops/operator.h"

namespace strop {

/// RNN, GRU and LSTM. All floats have one type.
///
/// W is `[directions, gates * hidden, input]`, R is `[directions, gates * hidden, hidden]`, and B holds W's biases,
/// then R's. GRU's gates are z, r, h; LSTM's are i, o, f, c, and its peepholes i, o, f. Past a sequence's length Y is
/// zero, and the reverse direction starts at that length. A sequence of no steps has zero final states.
struct Recurrent : Operator {
  enum class Cell { kRnn, kGru, kLstm };
  enum class Direction { kForward, kReverse, kBidirectional };
  enum Input : size_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

  struct Activation {
    /// The last two are `alpha * x + beta` and `alpha * tanh(beta * x)`, and do not use `fn`.
    enum class Kind { kUnary, kAffine, kScaledTanh };

    bool is(UnaryFn function) const { return kind == Kind::kUnary && fn == function; }

    Kind kind = Kind::kUnary;
    UnaryFn fn = UnaryFn::kTanh;
    float alpha = 0;
    float beta = 0;
  };

  Recurrent(const Node& node, Cell cell_kind);
  void infer(Facts in, std::span<Fact> out) const override;
  void reference(const Call& call) const override;
  Cost cost(Facts in, std::span<const Fact> out) const override;

  int64_t directions() const { return direction == Direction::kBidirectional ? 2 : 1; }
  bool runs_backwards(int64_t direction_index) const {
    return direction == Direction::kReverse || direction_index == 1;
  }
  int64_t gates() const { return cell == Cell::kRnn ? 1 : (cell == Cell::kGru ? 3 : 4); }
  /// The f, g and h of ONNX's formulas, as far as the cell has them.
  std::span<const Activation> activations(int64_t direction_index) const;
  /// Each sequence's number of steps. `lengths` may be null; one out of range fails.
  static Ints sequence_lengths(const Tensor* lengths, int64_t batch, int64_t steps);

  Cell cell;
  Direction direction;
  /// X is `[steps, batch, input]`, Y `[steps, directions, batch, hidden]` and a state `[directions, batch, hidden]`.
  /// With this flag, `batch` moves to the front of each.
  bool batch_first;
  /// The bound on each gate before its activation; infinite if there is none.
  float clip;
  /// For GRU: the reset gate applies after R, not before.
  bool linear_before_reset;
  /// For LSTM: the forget gate is 1 minus the input gate.
  bool input_forget;

 private:
  std::optional<int64_t> hidden_size_;
  std::vector<Activation> activations_;
};

}  // namespace strop
