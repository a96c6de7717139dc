#include <algorithm>

#include "backends/cpu/lower/convolution.h"

namespace strop::cpu {
namespace {

// A strip of the expanded image should leave most of L2 to the input and the output.
constexpr int64_t kStripBytes = 256 << 10;

/// Runs the kernel down an image. With one spatial axis, the image has one row.
class Depthwise {
 public:
  Depthwise(Planner& p, const Convolution& conv, const View& weights)
      : weights_(p.arranged(weights, with_innermost(row_major(weights.rank()), {0})).address()) {
    const Window& window = conv.window;
    if (conv.x.rank() == 4) {
      height_ = conv.x.shape[2];
      kernel_height_ = window.kernel[0];
      stride_ = window.strides[0];
      dilation_ = window.dilations[0];
      pad_ = window.pads_begin[0];
      output_height_ = window.output[0];
    }
    row_ = {.tap_stride = conv.outputs,
            .input_width = conv.x.shape.back(),
            .kernel_width = window.kernel.back(),
            .stride = window.strides.back(),
            .dilation = window.dilations.back(),
            .pad = window.pads_begin.back(),
            .output_width = window.output.back()};
    sums_ = p.allocate(DType::kF32, {p.threads(), row_.output_width * conv.outputs}, row_major(2));
  }

  /// Some channels of one sample's rows from `first_row` on.
  struct Image {
    const float* data;
    int64_t first_row;
    int64_t row_stride;
    int64_t pixel_stride;
    Share channels;
  };

  std::vector<uint32_t> buffers() const { return {weights_.buffer, sums_.buffer}; }
  int64_t output_height() const { return output_height_; }

  /// The input rows that some output rows read.
  Share rows_under(Share rows) const {
    const int64_t end = (rows.end - 1) * stride_ - pad_ + (kernel_height_ - 1) * dilation_ + 1;
    return Share::between(std::clamp<int64_t>(rows.begin * stride_ - pad_, 0, height_),
                          std::clamp<int64_t>(end, 0, height_));
  }

  void run(const Frame& frame, const Image& image, int64_t sample, Share rows, const Destination& to,
           int thread) const {
    DepthwiseRow row = row_;
    row.input_row_step = image.row_stride * dilation_;
    row.input_pixel_stride = image.pixel_stride;
    row.output_pixel_stride = to.rescaling ? image.channels.size() : to.row_stride;
    row.channels = image.channels.size();
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      const int64_t top = y * stride_ - pad_;
      const int64_t first = std::min(top < 0 ? ceil_div(-top, dilation_) : 0, kernel_height_);
      const int64_t end = top < height_ ? std::min(ceil_div(height_ - top, dilation_), kernel_height_) : 0;
      const int64_t pixel = (sample * output_height_ + y) * row.output_width;
      row.kernel_rows = std::max<int64_t>(end - first, 0);
      row.input = image.data + (end > first ? top + first * dilation_ - image.first_row : 0) * image.row_stride;
      row.weights =
          frame.at(weights_) + (end > first ? first : 0) * row.kernel_width * row.tap_stride + image.channels.begin;
      row.output = to.rescaling ? frame.at(sums_.address()) + thread * sums_.strides[0]
                                : to.output_at(frame, pixel, image.channels.begin);
      row.epilogue = to.epilogue_at(frame, pixel, image.channels.begin);
      frame.kernels.depthwise(row);
      if (to.rescaling) {
        frame.kernels.rescale(*to.rescaling_at(frame, pixel, image.channels.begin), row.output, row.channels,
                              row.output_width, row.channels);
      }
    }
  }

 private:
  Address weights_;
  DepthwiseRow row_;
  /// For each thread, a row that waits to be rescaled.
  View sums_;
  int64_t height_ = 1;
  int64_t kernel_height_ = 1;
  int64_t stride_ = 1;
  int64_t dilation_ = 1;
  int64_t pad_ = 0;
  int64_t output_height_ = 1;
};

double cycles_of(const Planner& p, const Convolution& conv, const View& weights) {
  return static_cast<double>(conv.x.shape[0] * element_count(conv.window.output)) *
         static_cast<double>(weights.size()) / p.kernels().lanes;
}

}  // namespace

void lower_depthwise(Planner& p, const Convolution& conv, const View& weights) {
  const Depthwise depthwise(p, conv, weights);
  const View& x = conv.x;
  const int64_t height = depthwise.output_height();
  const int64_t rows = x.shape[0] * height;
  const int64_t tasks = p.tasks(rows, cycles_of(p, conv, weights));
  std::vector<uint32_t> buffers = depthwise.buffers();
  buffers.push_back(x.buffer);
  Producer& producer = p.defer(
      channels_last(x.rank()), "depthwise", conv.bias, std::move(buffers), [=](const Destination& to) -> StepFunction {
        return [=](const Frame& frame) {
          frame.pool.run(tasks, [&](int64_t task, int thread) {
            const Share share(rows, tasks, task);
            for (int64_t sample = share.begin / height; sample * height < share.end; ++sample) {
              const Share own = Share::between(std::max<int64_t>(share.begin - sample * height, 0),
                                               std::min(share.end - sample * height, height));
              depthwise.run(frame,
                            {frame.at(x.address()) + sample * x.strides[0], 0, x.strides[2], x.strides.back(),
                             Share(x.shape[1], 1, 0)},
                            sample, own, to, thread);
            }
          });
        };
      });
  producer.can_rescale = p.is_float(p.output());
}

bool lower_expanding_depthwise(Planner& p, Convolution conv, const View& weights) {
  const auto pending = p.pending(p.input(0));
  const Producer* expansion = pending.first.get();
  conv.x = pending.second;
  if (expansion == nullptr || !expansion->products || expansion->products->items.size() != 1 ||
      expansion->products->packing || conv.x.rank() != 4 || expansion->destination.channels != conv.outputs ||
      conv.x.shape[1] != conv.outputs || !conv.x.is_dense(channels_last(4))) {
    return false;
  }
  const Depthwise depthwise(p, conv, weights);
  const Panels panels(p.kernels(), conv.outputs);
  const int64_t batch = conv.x.shape[0];
  const int64_t height = conv.x.shape[2];
  const int64_t width = conv.x.shape[3];
  const int64_t row_size = width * panels.width(0);

  // A unit is a band of one panel's channels. The rows that two bands share are computed twice.
  int64_t bands =
      std::min(ceil_div(height * row_size * int64_t{sizeof(float)}, kStripBytes), depthwise.output_height());
  if (bands > 1) bands = std::min(round_up(bands, p.threads()), depthwise.output_height());
  const auto units = [&] { return batch * bands * panels.count(); };
  while (units() % p.threads() != 0 && units() < 4 * int64_t{p.threads()} && bands < depthwise.output_height()) ++bands;
  int64_t tallest = 0;
  const auto repeats_little = [&](int64_t count) {
    int64_t computed = 0;
    for (int64_t band = 0; band < count; ++band) {
      const int64_t rows = depthwise.rows_under(Share(depthwise.output_height(), count, band)).size();
      tallest = std::max(tallest, rows);
      computed += rows;
    }
    return count <= depthwise.output_height() && 4 * computed <= 5 * height;
  };
  if (!repeats_little(bands)) return false;
  // Strips hold all the channels, so threads can only share out bands. That spares them each other's results.
  const int64_t strip_bands = batch * bands % p.threads() == 0 ? bands : round_up(bands, p.threads());
  const bool has_strips = batch * strip_bands > 1 && repeats_little(strip_bands);

  const View scratch = p.allocate(DType::kF32, {p.threads(), tallest * row_size}, row_major(2));
  std::vector<uint32_t> buffers = expansion->buffers;
  buffers.push_back(scratch.buffer);
  for (const auto& more : {depthwise.buffers(), expansion->destination.buffers()})
    buffers.insert(buffers.end(), more.begin(), more.end());
  const int64_t count = units();
  const int64_t tasks =
      p.tasks(count, cycles_of(p, conv, weights) + expansion->info.cost.flops / (4 * p.kernels().lanes));
  Destination between = expansion->destination;
  between.output = scratch.address();

  const auto compute = [=, products = expansion->products](const Frame& frame, const Destination& to, int64_t cuts,
                                                           Share some, int thread) {
    Product product = products->bind(frame, {}, between, thread);
    product.c += thread * scratch.strides[0];
    for (int64_t unit = some.begin; unit < some.end; ++unit) {
      const int64_t panel = unit % panels.count();
      const int64_t sample = unit / panels.count() / cuts;
      const Share band(depthwise.output_height(), cuts, unit / panels.count() % cuts);
      const Share rows = depthwise.rows_under(band);
      product.c_stride = panels.width(panel);
      product.first_row = (sample * height + rows.begin) * width;
      product.first_column = panels.first_column(panel);
      if (rows.size() > 0) {
        multiply(frame.kernels, product, Share::between(product.first_row, product.first_row + rows.size() * width),
                 Share::between(panel, panel + 1));
      }
      const Share channels = Share::between(product.first_column, product.first_column + panels.columns(panel));
      depthwise.run(frame, {product.c, rows.begin, width * product.c_stride, product.c_stride, channels}, sample, band,
                    to, thread);
    }
  };
  Producer& fused = p.defer(channels_last(4), expansion->info.kernel + "+depthwise", conv.bias, std::move(buffers),
                            [=](const Destination& to) -> StepFunction {
                              return [=](const Frame& frame) {
                                frame.pool.run(tasks, [&](int64_t task, int thread) {
                                  compute(frame, to, bands, Share(count, tasks, task), thread);
                                });
                              };
                            });
  if (has_strips) {
    Strips& strips = fused.strips.emplace();
    for (int64_t strip = 0; strip < batch * strip_bands; ++strip) {
      const Share lines(batch * depthwise.output_height(), batch, strip / strip_bands);
      const Share band = lines.part(strip_bands, strip % strip_bands);
      strips.rows.push_back(Share::between(band.begin * conv.window.output[1], band.end * conv.window.output[1]));
    }
    strips.compute = [=](const Frame& frame, const Destination& to, int64_t strip, int thread) {
      compute(frame, to, strip_bands, Share::between(strip * panels.count(), (strip + 1) * panels.count()), thread);
    };
  }
  fused.can_rescale = true;
  absorb(fused.info, expansion->info);
  fused.info.cost.matrix_flops += expansion->info.cost.matrix_flops;
  return true;
}

bool lower_projection(Planner& p, const Convolution& conv, const RightOperand& weights) {
  const bool of_bytes = weights.arithmetic == Arithmetic::kBytes;
  const auto [source, layout] = p.pending(p.input(0));
  if (!source || !source->strips || weights.packed == nullptr || layout.rank() != 4 ||
      layout.shape[1] != source->destination.channels || !layout.is_dense(channels_last(4)) ||
      (of_bytes && layout.shape[1] % 4 != 0)) {
    return false;
  }
  const int64_t channels = layout.shape[1] / (of_bytes ? 4 : 1);
  const int64_t longest = std::ranges::max(source->strips->rows, {}, &Share::size).size();
  const View strip = p.allocate(DType::kF32, {p.threads(), round_up(longest * channels, kMaxLanes)}, row_major(2));
  Products products{.rows = longest,
                    .depth = channels,
                    .columns = conv.outputs,
                    .a = strip.address(),
                    .a_stride = channels,
                    .b = weights};
  if (narrows(weights.arithmetic)) narrow_on_the_way(p, products);
  std::vector<uint32_t> buffers = source->buffers;
  for (const auto& more : {products.buffers(), source->destination.buffers()})
    buffers.insert(buffers.end(), more.begin(), more.end());

  const Share panels(Panels(p.kernels(), conv.outputs).count(), 1, 0);
  const auto make_step = [=, strips = *source->strips,
                          between = source->destination](const Destination& to) -> StepFunction {
    return [=](const Frame& frame) {
      frame.pool.run(std::ssize(strips.rows), [&](int64_t i, int thread) {
        const Products::Item item{.a = thread * strip.strides[0], .row = strips.rows[i].begin};
        Destination own = between;
        own.output = strip.sliced(0, thread, 1).address();
        own.first_row = item.row;
        strips.compute(frame, own, i, thread);
        multiply(frame.kernels, products.bind(frame, item, to, thread), Share(strips.rows[i].size(), 1, 0), panels);
      });
    };
  };
  Producer& fused =
      p.defer(channels_last(4), fmt::format("{}+convolution{}", source->info.kernel, suffix_of(weights.arithmetic)),
              conv.bias, std::move(buffers), make_step);
  fused.can_rescale = can_rescale(products);
  absorb(fused.info, source->info);
  fused.info.cost.matrix_flops += source->info.cost.matrix_flops;
  return true;
}

}  // namespace strop::cpu
