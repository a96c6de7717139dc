// Window functions and the mel filter bank.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/convert.h"
#include "base/memory.h"
#include "ops/special/fft.h"
#include "ops/special/shared.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// A constant and the weights of two cosines.
using Harmonics = std::array<double, 3>;
constexpr Harmonics kHann{0.5, -0.5, 0};
constexpr Harmonics kHamming{25.0 / 46, -21.0 / 46, 0};
constexpr Harmonics kBlackman{0.42, -0.5, 0.08};

struct CosineWindow : Operator {
  CosineWindow(const Node& node, const Harmonics* weights)
      : harmonics(*weights),
        periodic(node.attributes.flag("periodic", true)),
        dtype(numeric_dtype(node.attributes, "output_datatype", DType::kF32)) {
    sizing_inputs = inputs_at(0);
  }

  void infer(Facts in, std::span<Fact> out) const override { out[0] = Fact(dtype, {scalar_size(in[0], "the size")}); }

  void reference(const Call& call) const override {
    Tensor& y = call.out[0];
    const int64_t period = std::max<int64_t>(periodic ? y.size() : y.size() - 1, 1);
    for (int64_t i = 0; i < y.size(); ++i) {
      double value = 0;
      for (int64_t h = 0; h < std::ssize(harmonics); ++h) value += harmonics[h] * unit_root(h * i, period).real();
      narrow(&value, 1, dtype, y.mutable_bytes() + i * size_of(dtype));
    }
  }

  Harmonics harmonics;
  bool periodic;
  DType dtype;
};

/// Opset 29 makes the coefficients attributes, with other defaults.
struct AdjustableHammingWindow : CosineWindow {
  explicit AdjustableHammingWindow(const Node& node) : CosineWindow(node, &kHamming) {
    harmonics = {node.attributes.number("alpha", 0.54F), -node.attributes.number("beta", 0.46F), 0};
  }
};

/// The inputs are the number of filters, the DFT's length, the sample rate, and the lowest and highest frequency.
struct MelWeightMatrix : Operator {
  explicit MelWeightMatrix(const Node& node) : dtype(numeric_dtype(node.attributes, "output_datatype", DType::kF32)) {
    sizing_inputs = inputs_at(0, 1);
  }

  void infer(Facts in, std::span<Fact> out) const override {
    for (size_t i = 2; i < 5; ++i) {
      require_numeric(in[i]);
      require_one_element(in[i], "a frequency");
    }
    out[0] = Fact(dtype, {floor_div(scalar_size(in[1], "the length"), 2) + 1, scalar_size(in[0], "the filter count")});
  }

  void reference(const Call& call) const override {
    const int64_t bins = call.out[0].dim(0);
    const int64_t filters = call.out[0].dim(1);
    // The mel scale without its constant factor, which cancels.
    const double lowest = std::log1p(call.in[3].to_double() / 700);
    const double highest = std::log1p(call.in[4].to_double() / 700);
    const auto edge = [&](int64_t i) {
      const double hertz =
          700 * std::expm1(lowest + (highest - lowest) * static_cast<double>(i) / static_cast<double>(filters + 2));
      const double bin = std::floor((call.in[1].to_double() + 1) * hertz / call.in[2].to_double());
      if (!(bin >= 0 && bin < static_cast<double>(bins) && lowest <= highest)) {
        fail("the frequencies must rise, from 0 up to half of the sample rate");
      }
      return static_cast<int64_t>(bin);
    };

    check_memory(call.out[0].size(), sizeof(double));
    std::vector<double> weights(call.out[0].size());
    for (int64_t filter = 0; filter < filters; ++filter) {
      const int64_t peak = edge(filter + 1);
      weights[peak * filters + filter] = 1;
      for (const int64_t foot : {edge(filter), edge(filter + 2)}) {
        for (int64_t bin = std::min(foot, peak) + 1; bin < std::max(foot, peak); ++bin) {
          weights[bin * filters + filter] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
        }
      }
    }
    call.out[0].assign(weights);
  }

  DType dtype;
};

}  // namespace

void register_filters(Registry& registry) {
  registry.add<CosineWindow, &kHann>("HannWindow", 17);
  registry.add<CosineWindow, &kHamming>("HammingWindow", 17);
  registry.add<AdjustableHammingWindow>("HammingWindow", 29);
  registry.add<CosineWindow, &kBlackman>("BlackmanWindow", 17);
  registry.add<MelWeightMatrix>("MelWeightMatrix", 17);
}

}  // namespace strop
