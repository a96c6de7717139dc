// One product takes every step's input through W. Each step is then a product with R and a few passes over the gates.

#include "ops/recurrent.h"

#include <algorithm>

#include "backends/cpu/copy.h"
#include "backends/cpu/lower/product.h"

namespace strop::cpu {
namespace {

using Cell = Recurrent::Cell;

/// A GRU whose reset gate comes before R needs that gate first, so each gate has its own matrix.
int64_t parts_of(const Recurrent& op) { return op.cell == Cell::kGru && !op.linear_before_reset ? 3 : 1; }

/// `weights` are `[directions, columns, depth]`, with each direction's columns cut into `parts`.
Matrices matrices_of(const Shape& weights, int64_t parts) {
  Matrices matrices{.layout = {weights[2], weights[1] / parts, 1, weights[2]}};
  for (int64_t i = 1; i < weights[0] * parts; ++i) matrices.offsets.push_back(i * matrices.layout.columns * weights[2]);
  return matrices;
}

bool has_usual_cell(const Node& node, const Recurrent& op) {
  for (int64_t direction = 0; direction < op.directions(); ++direction) {
    const auto activations = op.activations(direction);
    for (size_t i = 0; i < activations.size(); ++i) {
      if (!activations[i].is(i == 0 && op.cell != Cell::kRnn ? UnaryFn::kSigmoid : UnaryFn::kTanh)) return false;
    }
  }
  return std::isinf(op.clip) && !op.input_forget && node.input(Recurrent::kPeepholes) == nullptr;
}

struct Recurrence {
  int64_t width() const { return op->gates() * hidden; }

  /// `sums = state @ R + bias`, for one part of the gates.
  void project(const Frame& frame, int64_t direction, int64_t part, const float* state, float* sums) const {
    const int64_t columns = width() / parts_of(*op);
    const Product product{
        .depth = hidden,
        .columns = columns,
        .a = state,
        .a_stride = hidden,
        .b = weights.at(frame) + (direction * parts_of(*op) + part) * packed_size,
        .c = sums + part * columns,
        .c_stride = width(),
        .epilogue = {.bias = bias ? frame.at(*bias) + direction * width() + part * columns : nullptr}};
    frame.pool.run(tiling.tasks(), [&](int64_t task, int) {
      tiling.for_each(task, [&](int64_t, Share rows, Share panels) { multiply(frame.kernels, product, rows, panels); });
    });
  }

  void run(const Frame& frame, int64_t direction, const Ints& lengths) const {
    const int64_t n = hidden;
    const auto call = [&](Op code, float* out, const float* a, const float* b = nullptr, int64_t gates = 1) {
      const float* operands[] = {a, b};
      frame.kernels.apply({code}, operands, out, gates * n);
    };
    float* const states = frame.at(hidden_state) + direction * batch * n;
    float* const sums = frame.at(scratch) + direction * batch * (width() + n);
    float* const reset_states = sums + batch * width();

    for (int64_t step = 0; step < steps; ++step) {
      // Calls `visit(row, time, input's part of the gates, state's part, state)`, for the sequences that have not
      // ended.
      const auto for_each_row = [&](const auto& visit) {
        for (int64_t row = 0; row < batch; ++row) {
          if (step >= lengths[row]) continue;
          const int64_t time = op->runs_backwards(direction) ? lengths[row] - 1 - step : step;
          visit(row, time, frame.at(inputs) + ((time * batch + row) * op->directions() + direction) * width(),
                sums + row * width(), states + row * n);
        }
      };
      project(frame, direction, 0, states, sums);
      if (op->cell == Cell::kGru) {
        if (!op->linear_before_reset) project(frame, direction, 1, states, sums);
        for_each_row([&](int64_t row, int64_t, const float* x, float* gates, const float* h) {
          call(Op::kAdd, gates, gates, x, 2);
          call(Op::kSigmoid, gates, gates, nullptr, 2);
          op->linear_before_reset ? call(Op::kMul, gates + 2 * n, gates + n, gates + 2 * n)
                                  : call(Op::kMul, reset_states + row * n, gates + n, h);
        });
        if (!op->linear_before_reset) project(frame, direction, 2, reset_states, sums);
      }
      for_each_row([&](int64_t row, int64_t time, const float* x, float* gates, float* h) {
        if (op->cell == Cell::kLstm) {
          frame.kernels.lstm_cell(x, gates, frame.at(cell_state) + (direction * batch + row) * n, h, n);
        } else if (op->cell == Cell::kGru) {
          frame.kernels.gru_cell(gates, x + 2 * n, gates + 2 * n, h, n);
        } else {
          call(Op::kAdd, h, gates, x);
          call(Op::kTanh, h, h);
        }
        std::copy_n(h, n, frame.at(outputs) + ((time * batch + row) * op->directions() + direction) * n);
      });
    }

    for (int64_t row = 0; row < batch; ++row) {
      for (int64_t time = lengths[row]; time < steps; ++time) {
        std::fill_n(frame.at(outputs) + ((time * batch + row) * op->directions() + direction) * n, n, 0.0F);
      }
      if (lengths[row] > 0) continue;
      for (const Address state : {hidden_state, cell_state})
        std::fill_n(frame.at(state) + (direction * batch + row) * n, n, 0.0F);
    }
  }

  const Recurrent* op;
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  RightOperand weights;
  int64_t packed_size;
  Tiling tiling;
  std::optional<Address> bias;
  /// Both are `[steps, batch, directions, ...]`.
  Address inputs;
  Address outputs;
  /// Both are `[directions, batch, hidden]`.
  Address hidden_state;
  Address cell_state;
  Address scratch;
};

bool lower_recurrent(Planner& p, const Recurrent& op, const float* packed_w, const float* packed_r) {
  const auto right_operand = [&](size_t input, const float* packed, int64_t parts) {
    const Matrices matrices = matrices_of(p.shape(p.input(input)), parts);
    const RightOperand operand = packed != nullptr
                                     ? RightOperand{packed}
                                     : pack_at_run_time(p, p.arranged(p.view(p.input(input)), row_major(3)), matrices);
    return std::pair(operand, matrices.packed_size(p.kernels()));
  };
  if (!p.is_float(p.input(Recurrent::kW))) return false;
  const auto steps_first = [&](const View& view) { return op.batch_first ? view.permuted(Ints{1, 0, 2}) : view; };
  const View x = p.in_rows(steps_first(p.view(p.input(Recurrent::kX))), row_major(3));
  const int64_t directions = op.directions();
  const int64_t steps = x.shape[0];
  const int64_t batch = x.shape[1];
  const int64_t hidden = p.shape(p.input(Recurrent::kR))[2];
  const int64_t width = op.gates() * hidden;

  std::optional<Address> biases[2];
  if (const Value* bias = p.input(Recurrent::kBias)) {
    for (const int64_t half : {0, 1})
      biases[half] = p.arranged(p.view(bias).sliced(1, half * width, width), row_major(2)).address();
  }
  const View inputs = p.allocate(DType::kF32, {steps, batch, directions, width}, row_major(4));
  if (steps > 0) {
    const auto [w, packed_size] = right_operand(Recurrent::kW, packed_w, 1);
    Products products{.rows = steps * batch,
                      .depth = x.shape[2],
                      .columns = width,
                      .a = x.address(),
                      .a_stride = *x.row_stride(row_major(3)),
                      .b = w};
    if (directions == 2) products.items.push_back({0, packed_size, 0, width});
    emit_products(p, p.info("gemm"), products, inputs, directions * width, biases[0]);
  }

  const auto state_from = [&](size_t input) {
    View state = p.allocate(DType::kF32, {directions, batch, hidden}, row_major(3));
    emit_copy(p,
              p.input(input) != nullptr ? steps_first(p.view(p.input(input))) : p.scalar(0).broadcast_to(state.shape),
              state);
    return state;
  };
  const View hidden_state = state_from(Recurrent::kInitialHidden);
  const View cell_state = op.cell == Cell::kLstm ? state_from(Recurrent::kInitialCell) : hidden_state;
  const View outputs = p.allocate(DType::kF32, {steps, directions, batch, hidden}, Ints{0, 2, 1, 3});
  const View scratch = p.allocate(directions * batch * (width + hidden));
  const auto [r, packed_size] = right_operand(Recurrent::kR, packed_r, parts_of(op));
  const Recurrence recurrence{&op,
                              steps,
                              batch,
                              hidden,
                              r,
                              packed_size,
                              Tiling(p.kernels(), p.threads() / static_cast<int>(directions) > 1 ? p.threads() : 1, 1,
                                     batch, hidden, width / parts_of(op)),
                              biases[1],
                              inputs.address(),
                              outputs.address(),
                              hidden_state.address(),
                              cell_state.address(),
                              scratch.address()};

  std::vector<uint32_t> buffers = {inputs.buffer, outputs.buffer, hidden_state.buffer, cell_state.buffer,
                                   scratch.buffer};
  if (biases[1]) buffers.push_back(biases[1]->buffer);
  if (r.packed == nullptr) buffers.push_back(r.temporary.buffer);
  std::optional<View> lengths;
  if (p.input(Recurrent::kLengths) != nullptr)
    buffers.push_back(lengths.emplace(p.exact(p.input(Recurrent::kLengths))).buffer);
  const int64_t tasks = p.tasks(
      directions, static_cast<double>(directions * steps * batch * width) * static_cast<double>(hidden + 16) / 16);
  p.emit(p.info("recurrent"), buffers, [=, full = Ints(batch, steps), &node = p.node()](const Frame& frame) {
    Ints given;
    if (lengths) {
      const Tensor tensor =
          Tensor::borrow(lengths->dtype, lengths->shape, frame.at<std::byte>(lengths->address()), nullptr);
      naming_faults(node, [&] { given = Recurrent::sequence_lengths(&tensor, batch, steps); });
    }
    frame.pool.run(tasks, [&](int64_t task, int) {
      const Share share(directions, tasks, task);
      for (int64_t direction = share.begin; direction < share.end; ++direction)
        recurrence.run(frame, direction, lengths ? given : full);
    });
  });
  p.define(p.output(0), op.batch_first ? outputs.permuted(Ints{2, 0, 1, 3}) : outputs);
  p.define(p.output(1), steps_first(hidden_state));
  p.define(p.output(2), steps_first(cell_state));
  return true;
}

}  // namespace

Lowering find_recurrent(const Node& node, Weights& weights) {
  const auto* op = node.as<Recurrent>();
  if (op == nullptr || !has_usual_cell(node, *op)) return {};
  const auto is_packable = [&](size_t input) {
    return Weights::can_pack(node, input) && node.input(input)->fact.rank() == 3 &&
           node.input(input)->fact.value.dim(1) % op->gates() == 0;
  };
  const auto pack = [&](size_t input, int64_t parts) {
    return is_packable(input) ? weights.pack(node, input, matrices_of(node.input(input)->fact.value.shape(), parts))
                              : nullptr;
  };
  const float* w = pack(Recurrent::kW, 1);
  const float* r = w != nullptr ? pack(Recurrent::kR, parts_of(*op)) : nullptr;
  return [=](Planner& p) { return lower_recurrent(p, *op, w, r); };
}

}  // namespace strop::cpu
