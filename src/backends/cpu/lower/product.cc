#include "backends/cpu/lower/product.h"

namespace strop::cpu {

std::vector<uint32_t> Products::buffers() const {
  std::vector<uint32_t> list = {a.buffer};
  if (patches) list.push_back(zeros.buffer);
  if (narrowed_rows) list.push_back(narrowed_rows->buffer);
  if (packing) list.push_back(packing->second.buffer);
  if (b.packed == nullptr) list.push_back(b.temporary.buffer);
  return list;
}

Product Products::bind(const Frame& frame, const Item& item, const Destination& destination, int thread) const {
  return {.arithmetic = b.arithmetic,
          .depth = depth,
          .columns = columns,
          .a = frame.at(a) + item.a,
          .a_stride = a_stride,
          .patches = patches ? &*patches : nullptr,
          .zeros = patches ? frame.at(zeros) : nullptr,
          .b = b.at(frame) + item.b,
          .c = destination.output_at(frame, item.row, item.column),
          .c_stride = destination.row_stride,
          .epilogue = destination.epilogue_at(frame, item.row, item.column),
          .rescaling = destination.rescaling_at(frame, item.row, item.column),
          .narrowed_rows =
              narrowed_rows ? frame.at(narrowed_rows->address()) + thread * narrowed_rows->strides[0] : nullptr,
          .codebook = b.codebook};
}

Tiling Products::tiling(const Planner& planner) const {
  const Runs runs(b.arithmetic, depth);
  return {planner.kernels(),
          planner.threads(),
          std::ssize(items),
          rows,
          runs.pitch * (patches ? patches->taps() : runs.count),
          columns};
}

StepFunction Products::step(const Destination& destination, const Planner& planner) const {
  if (packing) {
    const int64_t count = std::ssize(items);
    const int64_t tasks =
        planner.tasks(count, static_cast<double>(count * (rows + 8)) * static_cast<double>(depth * columns) / 32);
    const Share panels(Panels(planner.kernels(), columns).count(), 1, 0);
    return [=, self = *this](const Frame& frame) {
      frame.pool.run(tasks, [&](int64_t task, int thread) {
        float* const packed = frame.at(self.packing->second.address()) + thread * self.packing->second.strides[0];
        const Share share(count, tasks, task);
        for (int64_t i = share.begin; i < share.end; ++i) {
          Product product = self.bind(frame, self.items[i], destination, thread);
          pack(frame.kernels, self.packing->first, std::exchange(product.b, packed), packed, panels);
          multiply(frame.kernels, product, Share(self.rows, 1, 0), panels);
        }
      });
    };
  }
  return [self = *this, destination, tiling = tiling(planner)](const Frame& frame) {
    frame.pool.run(tiling.tasks(), [&](int64_t task, int thread) {
      tiling.for_each(task, [&](int64_t index, Share row_share, Share panels) {
        multiply(frame.kernels, self.bind(frame, self.items[index], destination, thread), row_share, panels);
      });
    });
  };
}

RightOperand pack_at_run_time(Planner& planner, const View& source, const Matrices& matrices) {
  const View packed =
      planner.allocate(checked_mul(std::ssize(matrices.offsets), matrices.packed_size(planner.kernels())));
  const uint32_t buffers[] = {source.buffer, packed.buffer};
  planner.emit(planner.movement_info("pack", packed), buffers,
               [matrices, from = source.address(), to = packed.address()](const Frame& frame) {
                 matrices.pack(frame.kernels, frame.pool, frame.at(from), frame.at(to));
               });
  return {.temporary = packed.address()};
}

RightOperand pack_weights(Weights& weights, const Node& node, Matrices matrices, int64_t merged_taps) {
  if (matrices.offsets.size() == 1)
    matrices.layout.arithmetic = weights.arithmetic_for(node, matrices.layout, merged_taps);
  return {.packed = weights.pack(node, 1, matrices), .arithmetic = matrices.layout.arithmetic};
}

View left_operand(Planner& planner, const View& x, const Ints& order, Arithmetic arithmetic) {
  View rows = planner.in_rows(x, order);
  if (!narrows(arithmetic)) return rows;
  // Queries, keys and values are products with the same rows.
  return planner.derived(rows, order.back(), [&] {
    const Runs runs(arithmetic, x.shape[order.back()]);
    Shape shape = x.shape;
    shape[order.back()] = runs.size();
    View narrowed = planner.allocate(DType::kF32, shape, order);
    const int64_t count = x.size() / runs.depth;
    const int64_t tasks =
        planner.tasks(count, static_cast<double>(count) * static_cast<double>(72 * runs.count + runs.depth) / 6);
    const uint32_t buffers[] = {rows.buffer, narrowed.buffer};
    planner.emit(
        planner.movement_info("narrow", narrowed), buffers,
        [=, from = rows.address(), stride = *rows.row_stride(order), to = narrowed.address()](const Frame& frame) {
          frame.pool.run(tasks, [&](int64_t task, int) {
            const Share share(count, tasks, task);
            runs.narrow(frame.kernels, frame.at(from) + share.begin * stride, stride, share.size(),
                        frame.at(to) + share.begin * runs.size(), runs.size());
          });
        });
    return narrowed;
  });
}

void narrow_on_the_way(Planner& planner, Products& products) {
  const int64_t block = std::min(products.rows, kBlockRows) * Runs(products.b.arithmetic, products.depth).size();
  products.narrowed_rows = planner.allocate(DType::kF32, {planner.threads(), round_up(block, kMaxLanes)}, row_major(2));
}

void take_rows(Planner& planner, Products& products, const View& x, const Ints& order) {
  // A left operand that is larger than a core's cache is better not written out again.
  constexpr int64_t kCachedFloats = 128 << 10;
  const Arithmetic arithmetic = products.b.arithmetic;
  const bool on_the_way =
      narrows(arithmetic) && x.size() > kCachedFloats && products.tiling(planner).keeps_rows_whole();
  const View rows = left_operand(planner, x, order, on_the_way ? Arithmetic::kF32 : arithmetic);
  products.a = rows.address();
  products.a_stride = *rows.row_stride(order);
  if (on_the_way) narrow_on_the_way(planner, products);
}

std::pair<Products, Ints> rows_times_matrix(Planner& p, const View& a, RightOperand b, int64_t columns) {
  const Ints order = with_innermost(a.order(), {std::ssize(a.shape) - 1});
  Products products{.rows = a.size() / a.shape.back(), .depth = a.shape.back(), .columns = columns, .b = b};
  take_rows(p, products, a, order);
  return {std::move(products), order};
}

bool can_rescale(const Products& products) {
  const Arithmetic arithmetic = products.b.arithmetic;
  return arithmetic != Arithmetic::kThinF32 && arithmetic != Arithmetic::kCodedWeights &&
         (products.patches ? products.patches->taps() : Runs(arithmetic, products.depth).count) <= kMostRescaledTaps;
}

void defer_products(Planner& planner, Products products, const Ints& order, std::string_view kernel,
                    std::optional<Address> bias) {
  const std::string name = fmt::format("{}{}", kernel, suffix_of(products.b.arithmetic));
  const auto shared = std::make_shared<const Products>(std::move(products));
  const auto make_step = [shared, &planner](const Destination& destination) {
    return shared->step(destination, planner);
  };
  Producer& producer = planner.defer(order, name, bias, shared->buffers(), make_step);
  producer.products = shared;
  producer.can_rescale = can_rescale(*shared);
}

void emit_products(Planner& planner, KernelInfo info, const Products& products, const View& to, int64_t channels,
                   std::optional<Address> bias) {
  std::vector<uint32_t> buffers = products.buffers();
  buffers.push_back(to.buffer);
  if (bias) buffers.push_back(bias->buffer);
  planner.emit(
      std::move(info), buffers,
      products.step({.output = to.address(), .channels = channels, .row_stride = channels, .bias = bias}, planner));
}

std::optional<Address> bias_of(Planner& planner, size_t index) {
  if (planner.input(index) == nullptr) return std::nullopt;
  const View bias = planner.view(planner.input(index));
  return planner.arranged(bias, row_major(bias.rank())).address();
}

}  // namespace strop::cpu
