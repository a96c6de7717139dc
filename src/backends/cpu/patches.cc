#include "backends/cpu/patches.h"

#include <utility>

#include "base/memory.h"

namespace strop::cpu {

Patches::Patches(const View& x, const Window& window)
    : outermost_(kMaxSpatialAxes - window.kernel.size()),
      sample_stride_(x.strides[0]),
      pixels_(x.shape[0] * element_count(window.output)) {
  const size_t axes = window.kernel.size();
  const size_t missing = kMaxSpatialAxes - axes;
  for (size_t i = 0; i < axes; ++i) {
    input_[missing + i] = x.shape[2 + i];
    input_strides_[missing + i] = x.strides[2 + i];
    output_[missing + i] = window.output[i];
    steps_[missing + i] = window.strides[i];
    pads_[missing + i] = window.pads_begin[i];
  }
  check_memory(element_count(window.kernel), sizeof(Tap));
  Ints index(axes, 0);
  do {
    Tap& tap = taps_.emplace_back();
    for (size_t i = 0; i < axes; ++i) tap.position[missing + i] = index[i] * window.dilations[i];
    tap.offset = offset_of(tap.position, input_strides_);
  } while (next_index(index, window.kernel));
}

Share Patches::taps_in_use(Share pixels) const {
  const int64_t slice = element_count(std::span(output_).subspan(outermost_ + 1));
  const int64_t slices = output_[outermost_];
  const bool in_one_sample = pixels.begin / slice / slices == (pixels.end - 1) / slice / slices;
  const auto origin = [&](int64_t index) { return index * steps_[outermost_] - pads_[outermost_]; };
  const int64_t lowest = origin(in_one_sample ? pixels.begin / slice % slices : 0);
  const int64_t highest = origin(in_one_sample ? (pixels.end - 1) / slice % slices : slices - 1);
  Share used(taps(), 1, 0);
  while (used.size() > 1 && highest + taps_[used.begin].position[outermost_] < 0) ++used.begin;
  while (used.size() > 1 && lowest + taps_[used.end - 1].position[outermost_] >= input_[outermost_]) --used.end;
  return used;
}

void Patches::split_taps(int64_t count, int64_t pitch) {
  for (const Tap& tap : std::exchange(taps_, {})) {
    for (int64_t i = 0; i < count; ++i) taps_.push_back({tap.position, tap.offset + i * pitch});
  }
}

void Patches::locate(const float* input, const float* padding, Share pixels, Share taps, const float** table,
                     int64_t pitch) const {
  const auto within = [](int64_t position, int64_t size) {
    return static_cast<uint64_t>(position) < static_cast<uint64_t>(size);
  };
  int64_t line = pixels.begin / output_[2];
  int64_t column = pixels.begin % output_[2];
  // A line at a time: along it, only the last axis moves.
  for (int64_t done = 0; done < pixels.size(); ++line, column = 0) {
    const int64_t count = std::min(output_[2] - column, pixels.size() - done);
    const int64_t plane = line / output_[1];
    const Point origin = {plane % output_[0] * steps_[0] - pads_[0], line % output_[1] * steps_[1] - pads_[1],
                          column * steps_[2] - pads_[2]};
    const int64_t start = plane / output_[0] * sample_stride_ + offset_of(origin, input_strides_);
    const int64_t step = steps_[2] * input_strides_[2];
    for (int64_t t = taps.begin; t < taps.end; ++t) {
      const Tap& tap = taps_[t];
      const float** row = table + (t - taps.begin) * pitch + done;
      const bool on_line =
          within(origin[0] + tap.position[0], input_[0]) && within(origin[1] + tap.position[1], input_[1]);
      const int64_t width = on_line ? input_[2] : 0;
      int64_t x = origin[2] + tap.position[2];
      int64_t offset = start + tap.offset;
      for (int64_t p = 0; p < count; ++p, x += steps_[2], offset += step)
        row[p] = within(x, width) ? input + offset : padding;
    }
    done += count;
  }
}

}  // namespace strop::cpu
