#include "backends/cpu/chain.h"

#include <algorithm>

#include "backends/cpu/copy.h"
#include "backends/cpu/nest.h"

namespace strop::cpu {
namespace {

// Small enough for a chain's registers to stay in L1, and large enough to hide the calls.
constexpr int64_t kBlock = 512;
// A Where of three longest operands, or a node's own formula round one.
constexpr size_t kMaxRegisters = 3 * kLongestOperand + 8;

struct Instruction {
  Function function;
  std::array<uint8_t, 3> operands{};
  uint8_t result = 0;
};

/// An expression as straight-line code. View 0 is the result, and each other one is loaded into a register.
class Compiler {
 public:
  explicit Compiler(const View& to) : views{to}, leaf_registers{0} {}

  uint8_t compile(const Expression& expression) {
    const auto seen = std::find(compiled_.begin(), compiled_.end(), &expression);
    if (seen != compiled_.end()) return seen - compiled_.begin();
    Instruction instruction{expression.function};
    for (size_t i = 0; i < expression.operands.size(); ++i) instruction.operands[i] = compile(*expression.operands[i]);
    if (expression.info) fused.push_back(&*expression.info);

    if (expression.operands.empty()) {
      View view = expression.view.broadcast_to(views[0].shape);
      for (size_t i = 1; i < views.size(); ++i) {
        if (views[i].buffer == view.buffer && views[i].offset == view.offset && views[i].has_layout_of(view))
          return leaf_registers[i];
      }
      views.push_back(std::move(view));
      leaf_registers.push_back(compiled_.size());
    } else if (expression.function.op == Op::kCopy) {
      return instruction.operands[0];
    } else {
      instruction.result = compiled_.size();
      instructions.push_back(instruction);
    }
    compiled_.push_back(&expression);
    return compiled_.size() - 1;
  }

  std::vector<View> views;
  std::vector<uint8_t> leaf_registers;
  std::vector<Instruction> instructions;
  std::vector<const KernelInfo*> fused;

 private:
  std::vector<const Expression*> compiled_;
};

class Chain {
 public:
  Chain(const Compiler& compiler, uint8_t result)
      : nest_(compiler.views), instructions_(compiler.instructions), result_(result) {
    nest_.lengthen_rows();
    for (size_t i = 0; i < compiler.views.size(); ++i) {
      const View& view = compiler.views[i];
      operands_.push_back({view.address(), view.dtype, static_cast<int64_t>(size_of(view.dtype)), nest_.row_stride(i),
                           nest_.column_stride(i), compiler.leaf_registers[i]});
    }
    nest_.cut(kBlock, kBlock);
  }

  int64_t blocks() const { return nest_.blocks(); }

  void run(const Frame& frame, Share share) const {
    alignas(64) float storage[kMaxRegisters][kBlock];
    alignas(64) std::byte staging[kBlock * sizeof(float)];
    const float* registers[kMaxRegisters] = {};
    // What each gathered operand's register holds, so that a scalar or a row of biases is gathered once.
    std::array<Gathered, Nest::kMaxViews> gathered;
    std::fill_n(gathered.begin(), operands_.size(), Gathered{nullptr, 0, 0});
    const Kernels& kernels = frame.kernels;

    nest_.for_each(share, [&](const Nest::Offsets& offsets, int64_t rows, int64_t columns) {
      const int64_t count = rows * columns;
      for (size_t i = 1; i < operands_.size(); ++i) {
        const Operand& in = operands_[i];
        std::byte* source = in.at(frame, offsets[i]);
        const bool contiguous = in.is_contiguous(rows, columns);
        if (contiguous && in.dtype == DType::kF32) {
          registers[in.home] = reinterpret_cast<const float*>(source);
          continue;
        }
        float* home = storage[in.home];
        registers[in.home] = home;
        if (std::exchange(gathered[i], {source, rows, columns}) == Gathered{source, rows, columns}) continue;
        std::byte* dense = in.dtype == DType::kF32 ? reinterpret_cast<std::byte*>(home) : staging;
        if (!contiguous)
          copy_block(kernels, in.size, rows, columns, {source, in.row_stride, in.column_stride}, {dense, columns, 1});
        if (in.dtype != DType::kF32) kernels.load(in.dtype, contiguous ? source : dense, home, count);
      }

      const Operand& out = operands_[0];
      std::byte* target = out.at(frame, offsets[0]);
      const bool contiguous = out.is_contiguous(rows, columns);
      const bool in_place = contiguous && out.dtype == DType::kF32 && !instructions_.empty();
      for (const Instruction& instruction : instructions_) {
        const float* operands[] = {registers[instruction.operands[0]], registers[instruction.operands[1]],
                                   registers[instruction.operands[2]]};
        float* result =
            in_place && instruction.result == result_ ? reinterpret_cast<float*>(target) : storage[instruction.result];
        kernels.apply(instruction.function, operands, result, count);
        registers[instruction.result] = result;
      }
      if (in_place) return;
      auto* dense = reinterpret_cast<std::byte*>(const_cast<float*>(registers[result_]));
      if (out.dtype != DType::kF32)
        kernels.store(out.dtype, registers[result_], dense = contiguous ? target : staging, count);
      if (dense != target)
        copy_block(kernels, out.size, rows, columns, {dense, columns, 1}, {target, out.row_stride, out.column_stride});
    });
  }

 private:
  struct Operand {
    std::byte* at(const Frame& frame, int64_t offset) const { return frame.at<std::byte>(address) + offset * size; }
    bool is_contiguous(int64_t rows, int64_t columns) const {
      return column_stride == 1 && (rows == 1 || row_stride == columns);
    }

    Address address;
    DType dtype;
    int64_t size;
    int64_t row_stride;
    int64_t column_stride;
    uint8_t home;
  };

  struct Gathered {
    bool operator==(const Gathered&) const = default;

    const std::byte* source;
    int64_t rows;
    int64_t columns;
  };

  Nest nest_;
  std::vector<Operand> operands_;
  std::vector<Instruction> instructions_;
  uint8_t result_;
};

/// The leaf with the most elements of its own.
const View& largest_leaf(const Expression& expression) {
  const View* best = &expression.view;
  int64_t most = -1;
  for (const Expr& operand : expression.operands) {
    const View& candidate = largest_leaf(*operand);
    const int64_t size = candidate.is_broadcast() ? 0 : candidate.size();
    if (size > most) std::tie(best, most) = std::pair(&candidate, size);
  }
  return *best;
}

}  // namespace

bool fits_lanes(DType dtype) {
  using enum DType;
  return working_type(dtype) == kF32 || dtype == kBool || dtype == kI8 || dtype == kU8 || dtype == kI16 ||
         dtype == kU16 || dtype == kI32;
}

Expr leaf(View view) { return std::make_shared<Expression>(Expression{.view = std::move(view)}); }

Expr apply(Function function, std::vector<Expr> operands) {
  int length = 1;
  for (const Expr& operand : operands) length += operand->length;
  return std::make_shared<Expression>(
      Expression{.function = function, .operands = std::move(operands), .length = length});
}

void define_chain(Planner& planner, const Expr& result) {
  planner.define(planner.output(),
                 std::make_shared<Expression>(
                     Expression{.operands = {result}, .length = result->length, .info = planner.info("elementwise")}));
}

Ints preferred_order(const Expression& expression, const Shape& shape) {
  const View view = largest_leaf(expression).broadcast_to(shape);
  return view.is_broadcast() ? row_major(shape.size()) : view.order();
}

void emit_chain(Planner& planner, const Expr& expression, const View& to) {
  if (to.size() == 0) return;
  Compiler compiler(to);
  const uint8_t result = compiler.compile(*expression);
  const Chain chain(compiler, result);

  KernelInfo info = compiler.fused.empty() ? planner.movement_info("elementwise", to) : *compiler.fused[0];
  for (size_t i = 1; i < compiler.fused.size(); ++i) absorb(info, *compiler.fused[i]);
  info.output_shape = to.shape;
  std::vector<uint32_t> buffers;
  for (const View& view : compiler.views) buffers.push_back(view.buffer);

  const int64_t blocks = chain.blocks();
  const int64_t tasks = planner.tasks(blocks, 0.15 * static_cast<double>(to.size() * expression->length));
  planner.emit(std::move(info), buffers, [=](const Frame& frame) {
    frame.pool.run(tasks, [&](int64_t task, int) { chain.run(frame, Share(blocks, tasks, task)); });
  });
}

View materialise(Planner& planner, const Expr& expression, DType dtype, const Shape& shape, const Ints& order) {
  View result = planner.allocate(dtype, shape, order);
  emit_chain(planner, expression, result);
  return result;
}

}  // namespace strop::cpu
