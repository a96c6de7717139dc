// Arithmetic and comparisons of int32 and int64, which f32 lanes cannot hold.

#include "backends/cpu/copy.h"
#include "backends/cpu/lower/lowerings.h"
#include "backends/cpu/nest.h"

namespace strop::cpu {
namespace {

constexpr int64_t kBlock = 512;

}  // namespace

bool lower_integer_binary(Planner& p, Op op, const Value* first, const Value* second) {
  const DType dtype = p.fact(first).dtype;
  if ((dtype != DType::kI32 && dtype != DType::kI64) || p.fact(second).dtype != dtype || op == Op::kDiv ||
      op == Op::kPRelu)
    return false;
  const Shape shape = p.shape(p.output());
  const View a = p.view(first).broadcast_to(shape);
  const View b = p.view(second).broadcast_to(shape);
  const View out = p.allocate(p.fact(p.output()).dtype, shape,
                              !a.is_broadcast()   ? a.order()
                              : !b.is_broadcast() ? b.order()
                                                  : row_major(shape.size()));
  const View views[] = {out, a, b};
  Nest nest(views);
  nest.cut(kBlock, kBlock);
  const int64_t blocks = nest.blocks();
  const int64_t tasks = p.tasks(blocks, 0.5 * static_cast<double>(out.size()));
  const auto size = static_cast<int64_t>(size_of(dtype));
  const auto out_size = static_cast<int64_t>(size_of(out.dtype));

  p.emit("integer", {out.buffer, a.buffer, b.buffer},
         [=, at = std::array{out.address(), a.address(), b.address()}](const Frame& frame) {
           frame.pool.run(tasks, [&](int64_t task, int) {
             nest.for_each(
                 Share(blocks, tasks, task), [&](const Nest::Offsets& offsets, int64_t rows, int64_t columns) {
                   alignas(64) std::byte staging[2][kBlock * sizeof(int64_t)];
                   const auto dense = [&](size_t i) {
                     const Block block{frame.at<std::byte>(at[i]) + offsets[i] * size, nest.row_stride(i),
                                       nest.column_stride(i)};
                     if (block.column_stride == 1 && (rows == 1 || block.row_stride == columns)) return block.data;
                     copy_block(frame.kernels, size, rows, columns, block, {staging[i - 1], columns, 1});
                     return +staging[i - 1];
                   };
                   frame.kernels.apply_to_integers(op, dtype, dense(1), dense(2),
                                                   frame.at<std::byte>(at[0]) + offsets[0] * out_size, rows * columns);
                 });
           });
         });
  p.define(p.output(), out);
  return true;
}

}  // namespace strop::cpu
