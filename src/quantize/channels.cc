#include "quantize/channels.h"

#include <algorithm>
#include <cmath>

namespace strop::quant {
namespace {

// The quantile of channels that counts as lively. The few with extreme outliers must not speak for the others.
constexpr double kLively = 0.98;
// Samples tend to be more like each other than like what comes later.
constexpr float kSurprise = 2;

float lively(std::vector<float> rises) {
  const auto chosen = rises.begin() + static_cast<ptrdiff_t>(kLively * static_cast<double>(rises.size() - 1));
  std::ranges::nth_element(rises, chosen);
  return kSurprise * *chosen;
}

}  // namespace

std::vector<Value*> Channels::summarize(Builder& builder, Value* x, const Ints& axes, bool with_moments) {
  const auto reduce = [&](std::string_view op_type, Value* value) {
    return builder.reduce(op_type, value, axes, false);
  };
  Value* highs = reduce("ReduceMax", x);
  // Ranges hold zero anyway, so any value that is not negative will do for the least.
  const bool is_rectified = x->producer() != nullptr && x->producer()->is("Relu");
  std::vector<Value*> summary = {is_rectified ? highs : reduce("ReduceMin", x), highs};
  if (with_moments)
    summary.insert(summary.end(), {reduce("ReduceMean", x), reduce("ReduceMean", builder.add("Mul", {x, x}))});
  return summary;
}

void Channels::add(std::span<const Tensor> summary) {
  const std::span<const float> lows = summary[0].data<float>(), highs = summary[1].data<float>();
  const bool has_moments = summary.size() > 2;
  for (size_t k = 0; k < ranges.size(); ++k) {
    if (!std::isfinite(lows[k]) || !std::isfinite(highs[k])) continue;
    const Range seen{std::min(lows[k], 0.0F), std::max(highs[k], 0.0F)};
    ranges[k] = ranges[k].joined(seen);
    if (!has_moments || !std::isfinite(summary[3].data<float>()[k])) continue;
    const auto update = [weight = 1 / static_cast<float>(++counts_[k])](auto& mean, float x) {
      mean += (x - mean) * weight;
    };
    update(typical_[k].low, seen.low);
    update(typical_[k].high, seen.high);
    update(means[k], summary[2].data<float>()[k]);
    update(powers[k], summary[3].data<float>()[k]);
  }
}

std::vector<Range> Channels::reach() const {
  std::vector<float> falls, rises;

  for (size_t k = 0; k < ranges.size(); ++k) {
    falls.push_back(typical_[k].low - ranges[k].low);
    rises.push_back(ranges[k].high - typical_[k].high);
  }
  const float fall = lively(std::move(falls)), rise = lively(std::move(rises));
  std::vector<Range> found;
  for (size_t k = 0; k < ranges.size(); ++k)
    found.push_back(ranges[k].joined({typical_[k].low - fall, typical_[k].high + rise}));
  return found;
}

Range joint_range(std::span<const Range> ranges, std::span<const float> factors) {
  Range all;
  for (size_t k = 0; k < ranges.size(); ++k) {
    const float inverse = factors.empty() ? 1 : 1 / factors[k];
    all = all.joined({ranges[k].low * inverse, ranges[k].high * inverse});
  }
  return all;
}

}  // namespace strop::quant
