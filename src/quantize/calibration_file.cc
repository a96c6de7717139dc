#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "io/files.h"
#include "quantize/calibration.h"
#include "session/recipe.h"
#include "session/stored.h"

namespace strop::quant {
namespace {

constexpr StoredFormat kFormat = {"calibration", 1};

TensorStatistics read_statistics(const Json& json, const Operand& operand) {
  TensorStatistics statistics;
  auto& [factors, means, histogram, reach] = statistics;
  json.at("factors").get_to(factors);
  json.at("means").get_to(means);

  histogram.range = {json.at("low"), json.at("high")};
  reach = {json.at("reach").at(0), json.at("reach").at(1)};
  histogram.counts.resize(Histogram::kBins);
  const std::vector<size_t> bins = json.at("bins"), counts = json.at("counts");
  const auto fits = [&](const std::vector<float>& list) {
    return (list.empty() || std::ssize(list) == operand.channels) &&
           std::ranges::all_of(list, [](float x) { return std::isfinite(x); });
  };
  const bool is_valid = fits(factors) && fits(means) && std::ranges::all_of(factors, [](float x) { return x > 0; }) &&
                        (factors.empty() || operand.smoothing != Smoothing::kNowhere) && histogram.range.low <= 0 &&
                        histogram.range.high >= 0 && std::isfinite(histogram.range.magnitude()) &&
                        std::isfinite(reach.high - reach.low) && bins.size() == counts.size() &&
                        std::ranges::all_of(bins, [](size_t bin) { return bin < Histogram::kBins; });
  if (!is_valid) fail("a tensor's statistics do not fit the model's layers");
  for (size_t i = 0; i < bins.size(); ++i) histogram.counts[bins[i]] = counts[i];
  return statistics;
}

}  // namespace

void write_calibration(const Calibration& calibration, const std::string& path) {
  Json json = kFormat.header();
  json.update(
      {{"fingerprint", calibration.fingerprint}, {"samples", calibration.samples}, {"tensors", Json::object()}});
  for (const auto& [name, statistics] : calibration.tensors) {
    const Histogram& histogram = statistics.histogram;
    std::vector<size_t> bins, counts;
    for (size_t bin = 0; bin < histogram.counts.size(); ++bin) {
      if (histogram.counts[bin] == 0) continue;
      bins.push_back(bin);
      counts.push_back(histogram.counts[bin]);
    }
    json["tensors"][printable(name)] = {{"low", histogram.range.low},
                                        {"high", histogram.range.high},
                                        {"reach", {statistics.reach.low, statistics.reach.high}},
                                        {"factors", statistics.factors},
                                        {"means", statistics.means},

                                        {"bins", bins},
                                        {"counts", counts}};
  }
  write_file(path, dump(json, -1));
}

Calibration read_calibration(const std::string& path, const Model& model, const Layers& layers) {
  Calibration calibration;
  kFormat.read(path, [&](const Json& json) {
    calibration = {json.at("fingerprint"), json.at("samples")};
    if (calibration.fingerprint != fingerprint(model)) fail("it was made for another model");
    const auto take = [&](const std::string& name) {
      if (!json.at("tensors").contains(printable(name))) fail("it lacks tensor '{}': other layers were excluded", name);
      const auto operand = layers.operands.find(name);
      const Json& stored = json.at("tensors").at(printable(name));
      calibration.tensors[name] =
          read_statistics(stored, operand != layers.operands.end() ? operand->second : Operand());
    };
    for (const Layer& layer : layers.layers) {
      take(layer.input);
      if (layer.is_conv()) take(layer.result);
    }
  });
  return calibration;
}

}  // namespace strop::quant
