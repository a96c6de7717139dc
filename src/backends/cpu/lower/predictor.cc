// Trees, linear models and SVMs score each row by itself, so threads share the rows.

#include "ops/ml/predictor.h"

#include <exception>
#include <mutex>

#include "backends/cpu/lower/lowerings.h"

namespace strop::cpu {
namespace {

Tensor rows_of(const Frame& frame, const View& view, Share rows) {
  const View part = view.sliced(0, rows.begin, rows.size());
  return Tensor::borrow(part.dtype, part.shape, frame.at<std::byte>(part.address()), nullptr);
}

bool lower_predictor(Planner& p, const Predictor& op) {
  const Node& node = p.node();
  if (p.fact(p.input(0)).rank() != 2 || node.outputs().back() == nullptr) return false;
  const View x = p.exact(p.input(0));
  std::vector<uint32_t> buffers = {x.buffer};
  std::vector<View> results;
  for (const Value* output : node.outputs()) {
    results.push_back(p.allocate(p.fact(output).dtype, p.shape(output), row_major(p.fact(output).rank())));
    buffers.push_back(results.back().buffer);
    p.define(output, results.back());
  }
  const KernelInfo info = p.info("predictor");
  const int64_t tasks = p.tasks(x.shape[0], 2 * info.cost.flops);
  p.emit(info, buffers, [=, &op, &node](const Frame& frame) {
    std::mutex mutex;
    std::exception_ptr failure;
    frame.pool.run(tasks, [&](int64_t task, int) {
      try {
        const Share rows(x.shape[0], tasks, task);
        const Tensor features = rows_of(frame, x, rows);
        const Tensor* const inputs[] = {&features};
        std::vector<Tensor> outputs;
        for (const View& result : results) outputs.push_back(rows_of(frame, result, rows));
        naming_faults(node, [&] { op.reference({std::span(inputs, 1), outputs}); });
      } catch (...) {
        const std::lock_guard lock(mutex);
        failure = std::current_exception();
      }
    });
    if (failure) std::rethrow_exception(failure);
  });
  return true;
}

}  // namespace

Lowering find_predictor(const Node& node, Weights& /*weights*/) { return lowering_for(node, lower_predictor); }

}  // namespace strop::cpu
