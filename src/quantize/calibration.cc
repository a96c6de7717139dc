#include "quantize/calibration.h"

#include <algorithm>

#include "base/error.h"
#include "base/thread_pool.h"
#include "quantize/smoothing.h"
#include "session/recipe.h"

namespace strop::quant {
namespace {

// Channels are measured on the first samples, so that the histograms can be of the smoothed tensors.
constexpr size_t kPilotSamples = 32;
constexpr double kPilotShare = 0.3;

struct Watch {
  size_t axis_of(const Tensor& tensor) const { return operand->channels_last ? tensor.rank() - 1 : 1; }

  TensorStatistics& statistics;
  /// Null for a tensor that no layer reads.
  const Operand* operand;
  Channels channels;
};

class Observer {
 public:
  Observer(const Model& model, const std::vector<std::string>& names, const Samples& samples, int threads)
      // Ranges need three digits, which 16-bit products give in half the time.
      : session_(with_observed(model, names), {.threads = threads, .precision = "i16"}),
        pool_(session_.threads()),
        samples_(samples),
        count_(std::ssize(names)) {}

  /// Calls `visit` with each observed tensor and its position, from several threads. Returns the samples that it ran.
  size_t observe(std::span<const size_t> indices, std::string_view activity, const Effort& effort,
                 const std::function<void(Tensor&, size_t)>& visit) {
    size_t done = 0;
    for (; done < indices.size() && (done == 0 || !effort.is_spent()); ++done) {
      effort.report(fmt::format("{}: sample {} of {}", activity, done + 1, indices.size()));
      std::vector<Tensor> tensors = samples_.run(session_, indices[done]);
      pool_.run(count_, [&](int64_t i, int) { visit(tensors[i], i); });
    }
    return done;
  }

 private:
  Session session_;
  ThreadPool pool_;
  const Samples& samples_;
  int64_t count_;
};

}  // namespace

Model with_observed(const Model& model, const std::vector<std::string>& names) {
  Model copy = model.clone();
  Graph& graph = *copy.graph;
  std::map<std::string, Value*> values;
  for (Value* input : graph.inputs()) values[input->name] = input;
  for (const Node& node : graph.nodes()) {
    for (Value* output : node.outputs()) {
      if (output != nullptr) values[output->name] = output;
    }
  }
  while (!graph.outputs().empty()) graph.remove_output(graph.outputs().size() - 1);
  for (const std::string& name : names) graph.add_output({name}, values.at(name));
  return copy;
}

Calibration calibrate(const Model& model, const Layers& layers, const Samples& samples, std::span<const size_t> indices,
                      const CalibrationOptions& options, const Effort& effort) {
  Calibration calibration{.fingerprint = fingerprint(model)};
  for (const Layer& layer : layers.layers) {
    calibration.tensors[layer.input];
    if (options.observes_results && layer.is_conv()) calibration.tensors[layer.result];
  }
  std::vector<std::string> names;
  std::vector<Watch> watches;
  for (auto& [name, statistics] : calibration.tensors) {
    const auto found = layers.operands.find(name);
    const Operand* operand = found != layers.operands.end() && found->second.channels > 0 ? &found->second : nullptr;
    names.push_back(name);
    watches.push_back({statistics, operand, Channels(operand != nullptr ? operand->channels : 0)});
  }

  Observer observer(model, names, samples, options.threads);
  observer.observe(indices.first(std::min(indices.size(), kPilotSamples)), "measuring channels",
                   effort.part(kPilotShare), [&](Tensor& tensor, size_t i) {
                     if (watches[i].operand != nullptr) watches[i].channels.add(tensor, watches[i].axis_of(tensor));
                   });
  for (Watch& watch : watches) {
    if (watch.channels.count == 0) continue;
    effort.report("smoothing channels");
    auto& [factors, means, histogram] = watch.statistics;
    if (options.smooths) factors = smoothing_factors(*watch.operand, watch.channels, layers.layers);
    for (size_t k = 0; k < watch.channels.sums.size(); ++k)
      means.push_back(static_cast<float>(watch.channels.sums[k] / watch.channels.count) /
                      (factors.empty() ? 1 : factors[k]));
  }
  calibration.samples = observer.observe(indices, "calibrating", effort, [&](Tensor& tensor, size_t i) {
    TensorStatistics& statistics = watches[i].statistics;
    if (!statistics.factors.empty()) divide_along(tensor, watches[i].axis_of(tensor), statistics.factors);
    statistics.histogram.add(tensor.data<float>());
  });
  return calibration;
}

}  // namespace strop::quant
