// DFT and STFT. A signal's last axis holds a real value, or a real and an imaginary part.

#include <algorithm>
#include <cmath>

#include "base/memory.h"
#include "ops/composite.h"
#include "ops/special/fft.h"
#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

void require_signal(const Fact& x) {
  require_float(x);
  if (x.rank() < 2 || !(may_equal(x.dim(-1), 1) || may_equal(x.dim(-1), 2))) {
    fail("a signal needs two axes, the last of size 1 or 2, but is {}", describe(x));
  }
}

Dim require_positive(const Dim& size, std::string_view what) {
  if (size.upper_bound() < 1) fail("{} must be positive, but is {}", what, to_string(size));
  return size;
}

Dim spectrum_size(const Dim& length, bool one_sided) { return one_sided ? floor_div(length, 2) + 1 : length; }

/// A signal's values, as complex numbers.
class Samples {
 public:
  explicit Samples(const Tensor& x) : values_(x.to_doubles()), is_complex_(x.dim(-1) == 2) {}
  Complex operator[](int64_t i) const { return is_complex_ ? Complex(values_[2 * i], values_[2 * i + 1]) : values_[i]; }

 private:
  std::vector<double> values_;
  bool is_complex_;
};

std::vector<double> room_for(const Tensor& y) {
  check_memory(y.size(), sizeof(double));
  return std::vector<double>(y.size());
}

struct Dft : Operator {
  explicit Dft(const Node& node)
      : inverse(node.attributes.flag("inverse")),
        one_sided(node.attributes.flag("onesided")),
        default_axis(node.version < 20 ? node.attributes.integer("axis", 1) : -2) {
    sizing_inputs = inputs_at(1, 2);
  }

  /// Whether this turns half a spectrum back into a real signal.
  bool gives_real() const { return inverse && one_sided; }

  size_t axis(Facts in) const {
    if (in.has(2)) {
      require_integer(in[2]);
      require_one_element(in[2], "the axis");
    }
    const size_t resolved = resolve_axis(in.has(2) ? in[2].ints()[0] : default_axis, in[0].rank());
    if (resolved + 1 == in[0].rank()) fail("the last axis holds the parts of a number, and cannot be transformed");
    return resolved;
  }

  Dim length(Facts in) const {
    const Dim& own = in[0].dims()[axis(in)];
    const Dim unstated = gives_real() ? (own - 1) * 2 : own;
    return require_positive(in.has(1) ? scalar_size(in[1], "the length") : unstated, "the length");
  }

  void infer(Facts in, std::span<Fact> out) const override {
    out[0].dtype = in[0].dtype;
    require_signal(in[0]);
    Dims dims = in[0].dims();
    out[0].shape = unknown_dims(dims.size());
    dims[axis(in)] = spectrum_size(length(in), one_sided && !inverse);
    dims.back() = gives_real() ? 1 : 2;
    out[0].shape = std::move(dims);
  }

  void reference(const Call& call) const override {
    const KnownFacts facts(call.in);
    const size_t along = axis(facts.get());
    const int64_t n = length(facts.get()).value();
    const Shape& shape = call.in[0].shape();
    const auto [outer, given, inner] = AxisSplit({shape.begin(), shape.end() - 1}, along);
    const int64_t kept = call.out[0].shape()[along];
    const int64_t parts = call.out[0].dim(-1);
    const Samples x(call.in[0]);
    const Fft fft(n);
    std::vector<double> y = room_for(call.out[0]);
    std::vector<Complex> line;
    for (int64_t o = 0; o < outer; ++o) {
      for (int64_t i = 0; i < inner; ++i) {
        line.assign(n, 0);
        for (int64_t k = 0; k < std::min(given, gives_real() ? n / 2 + 1 : n); ++k) {
          const Complex value = x[(o * given + k) * inner + i];
          if (gives_real()) line[(n - k) % n] = value;
          line[k] = inverse ? conj(value) : value;
        }
        fft.transform(line);
        for (int64_t k = 0; k < kept; ++k) {
          const Complex value = inverse ? conj(line[k]) / static_cast<double>(n) : line[k];
          double* target = &y[((o * kept + k) * inner + i) * parts];
          target[0] = value.real();
          if (parts == 2) target[1] = value.imag();
        }
      }
    }
    call.out[0].assign(y);
  }

  bool inverse;
  bool one_sided;
  int64_t default_axis;
};

/// The inputs are the signal, the step between frames, a window and the frames' length.
///
/// With constant settings it is a strided convolution, which has fast kernels. In all else it is a plain operator.
struct Stft : Composite {
  // The convolution's weights grow with the square of the length, and take 17 MB here.
  static constexpr int64_t kLongestConvolvedFrame = 2048;

  explicit Stft(const Node& node) : one_sided(node.attributes.flag("onesided", true)) {
    sizing_inputs = inputs_at(1, 3);
  }

  static Dim frame_length(Facts in) {
    Dim length = in.has(3) ? scalar_size(in[3], "the frame length") : in.has(2) ? Dim::unknown() : in[0].dim(1);
    if (in.has(2)) {
      require_same_dtype(in[0], in[2]);
      require_rank(in[2], 1, "the window");
      length = common_size(length, in[2].dim(0), "the lengths of the frame and the window");
    }
    return require_positive(length, "the frame length");
  }

  void infer(Facts in, std::span<Fact> out) const override {
    const Fact& x = in[0];
    out[0] = Fact(x.dtype, joined(unknown_dims(3), Dims{2}));
    require_float(x);
    // Exporters leave out the last axis of a real signal.
    if (x.rank() != 2) {
      require_rank(x, 3, "the signal");
      require_signal(x);
    }
    const Dim length = frame_length(in);
    const Dim step = require_positive(scalar_size(in[1], "the step"), "the step");
    if (length.lower_bound() > x.dim(1).upper_bound()) {
      fail("a frame of {} is longer than the signal {}", to_string(length), describe(x));
    }
    const Dim frames = step.is_constant() ? floor_div(x.dim(1) - length, step) + 1 : Dim::unknown();
    out[0].shape = Dims{x.dim(0), frames, spectrum_size(length, one_sided), 2};
  }

  void reference(const Call& call) const override {
    const Tensor& signal = call.in[0];
    const int64_t length = frame_length(KnownFacts(call.in).get()).value();
    const int64_t step = call.in[1].to_int();
    const Fft fft(length);
    const Samples x(signal.rank() == 2 ? signal.reshaped({signal.size(), 1}) : signal);
    const std::vector<double> window = call.in.has(2) ? call.in[2].to_doubles() : std::vector<double>(length, 1);
    std::vector<double> y = room_for(call.out[0]);
    auto target = y.begin();
    std::vector<Complex> line(length);
    for (int64_t sample = 0; sample < signal.dim(0); ++sample) {
      for (int64_t frame = 0; frame < call.out[0].dim(1); ++frame) {
        for (int64_t k = 0; k < length; ++k) line[k] = x[sample * signal.dim(1) + frame * step + k] * window[k];
        fft.transform(line);
        for (const Complex& value : std::span(line).first(call.out[0].dim(2))) {
          *target++ = value.real();
          *target++ = value.imag();
        }
      }
    }
    call.out[0].assign(y);
  }

  Cost cost(Facts in, std::span<const Fact> out) const override {
    Cost cost = Operator::cost(in, out);
    cost.flops *= 5 * std::log2(static_cast<double>(frame_length(in).value()) + 1);
    return cost;
  }

  std::vector<Value*> expand(Builder& b, Arguments in) const override {
    std::vector<const Fact*> facts;
    for (size_t i = 0; i < in.size(); ++i) facts.push_back(in.optional(i) != nullptr ? &in[i]->fact : nullptr);
    Fact result;
    infer(facts, {&result, 1});
    const Fact& x = in[0]->fact;
    const int64_t length = frame_length(facts).value();
    if (x.dtype != DType::kF32 || (x.rank() == 3 && x.dim(2) != 1) || length > kLongestConvolvedFrame) throw Unknown{};
    const int64_t step = in[1]->fact.ints()[0];
    const int64_t bins = result.dim(2).value();
    const std::vector<double> window =
        in.optional(2) != nullptr ? in[2]->fact.constant().to_doubles() : std::vector<double>(length, 1);

    Tensor weights(DType::kF32, {2 * bins, 1, length});
    const std::span<float> rows = weights.mutable_data<float>();
    std::vector<Complex> roots(length);
    for (int64_t k = 0; k < length; ++k) roots[k] = unit_root(k, length);
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int64_t k = 0; k < length; ++k) {
        const Complex weight = roots[bin * k % length] * window[k];
        rows[2 * bin * length + k] = static_cast<float>(weight.real());
        rows[(2 * bin + 1) * length + k] = static_cast<float>(weight.imag());
      }
    }
    Value* channel = x.rank() == 2 ? b.unsqueeze(in[0], {1}) : b.transpose(in[0], {0, 2, 1});
    Value* spectra = b.add("Conv", {channel, b.constant(weights)}, {{"strides", Ints{step}}});
    return {b.reshape(b.transpose(spectra, {0, 2, 1}), {0, 0, bins, 2})};
  }

  bool one_sided;
};

}  // namespace

void register_transforms(Registry& registry) {
  registry.add<Dft>("DFT", 17);
  registry.add<Stft>("STFT", 17);
}

}  // namespace strop
