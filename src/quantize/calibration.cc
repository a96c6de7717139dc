#include "quantize/calibration.h"

#include <algorithm>

#include "base/error.h"
#include "quantize/crew.h"
#include "quantize/smoothing.h"
#include "session/recipe.h"

namespace strop::quant {
namespace {

// Smoothing and bias correction learn from the first samples, since moments cost more than extremes.
constexpr size_t kPilotSamples = 32;
constexpr double kPilotShare = 0.3;

struct Watch {
  size_t axis_of(const Tensor& tensor) const { return rank == 0 ? tensor.rank() - 1 : 1; }

  std::string name;
  TensorStatistics& statistics;
  /// Null for a tensor whose channels no layer reads.
  const Operand* operand;
  /// That of an image, or 0 if the channels are on the last axis.
  int64_t rank;
  Channels channels;
};

std::vector<Watch> watches_for(Calibration& calibration, const Layers& layers, bool observes_results) {
  std::vector<Watch> watches;
  const auto watch = [&](const std::string& name, const Layer& layer) {
    if (calibration.tensors.contains(name)) return;
    const auto found = layers.operands.find(name);
    const Operand* operand = found != layers.operands.end() ? &found->second : nullptr;
    const int64_t channels = operand != nullptr ? operand->channels : layer.outputs();
    const bool is_image = channels > 0 && (operand == nullptr || !operand->channels_last);
    watches.push_back({name, calibration.tensors[name], channels > 0 ? operand : nullptr,
                       is_image ? std::ssize(layer.weights.shape()) : 0, Channels(std::max<int64_t>(channels, 1))});
  };
  for (const Layer& layer : layers.layers) {
    watch(layer.input, layer);
    if (observes_results && layer.is_conv()) watch(layer.result, layer);
  }
  return watches;
}

Model with_tensors(const Model& model, const std::vector<Watch>& watches) {
  std::vector<std::string> names;
  for (const Watch& watch : watches) names.push_back(watch.name);
  return with_observed(model, names);
}

/// Each summary follows its tensor at once, while that is in cache.
Model with_summaries(const Model& model, const std::vector<Watch>& watches, bool with_moments) {
  Model copy = with_tensors(model, watches);
  Graph& graph = *copy.graph;
  std::map<const Node*, Node*> next;
  const Node* previous = nullptr;
  for (Node& node : graph.nodes()) next[std::exchange(previous, &node)] = &node;

  const std::vector<Value*> tensors(graph.outputs().begin(), graph.outputs().end());
  while (!graph.outputs().empty()) graph.remove_output(graph.outputs().size() - 1);
  for (size_t i = 0; i < watches.size(); ++i) {
    Builder builder(graph, next[tensors[i]->producer()], copy.opset());
    Value* x =
        watches[i].rank > 0 ? tensors[i] : builder.reshape(tensors[i], {-1, std::ssize(watches[i].channels.ranges)});
    Ints axes = {0};
    for (int64_t axis = 2; axis < watches[i].rank; ++axis) axes.push_back(axis);
    for (Value* part : Channels::summarize(builder, x, axes, with_moments))
      graph.add_output({fmt::format("summary {}", graph.outputs().size())}, part);
  }
  return copy;
}

class Observer {
 public:
  Observer(const Samples& samples, std::vector<Watch>& watches, int threads)
      : samples_(samples), watches_(watches), crew_(threads) {}

  /// Gives each watch its equal share of the model's outputs, from several threads. Returns the samples that it ran.
  size_t observe(Model model, std::span<const size_t> indices, std::string_view activity, const Effort& effort,
                 const std::function<void(Watch&, std::span<Tensor>)>& visit) {
    if (indices.empty()) return 0;
    // Ranges need three digits, which 16-bit products give in half the time.
    const Session session(std::move(model), {.threads = crew_.threads(), .precision = "i16"});
    size_t done = 0;
    for (; done < indices.size() && (done == 0 || !effort.is_spent()); ++done) {
      effort.report(fmt::format("{}: sample {} of {}", activity, done + 1, indices.size()));
      std::vector<Tensor> outputs = samples_.run(session, indices[done]);
      const size_t each = outputs.size() / watches_.size();
      crew_.run(watches_.size(), [&](size_t i) { visit(watches_[i], std::span(outputs).subspan(i * each, each)); });
    }
    return done;
  }

  void for_each(const std::function<void(Watch&)>& visit) {
    crew_.run(watches_.size(), [&](size_t i) { visit(watches_[i]); });
  }

 private:
  const Samples& samples_;
  std::vector<Watch>& watches_;
  Crew crew_;
};

void learn_from_channels(Watch& watch, const Layers& layers, bool smooths) {
  if (watch.operand == nullptr) return;
  auto& [factors, means, histogram, reach] = watch.statistics;
  if (smooths) factors = smoothing_factors(*watch.operand, watch.channels, layers.layers);
  if (!factors.empty()) reach = joint_range(watch.channels.reach(), factors);
  for (size_t k = 0; k < watch.channels.means.size(); ++k)
    means.push_back(static_cast<float>(watch.channels.means[k]) / (factors.empty() ? 1 : factors[k]));
}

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
  std::vector<Watch> watches = watches_for(calibration, layers, options.observes_results);
  Observer observer(samples, watches, options.threads);
  const auto add_summary = [](Watch& watch, std::span<Tensor> summary) { watch.channels.add(summary); };
  const size_t piloted =
      observer.observe(with_summaries(model, watches, true), indices.first(std::min(indices.size(), kPilotSamples)),
                       "calibrating channels", effort.part(kPilotShare), add_summary);
  effort.report("smoothing channels");
  observer.for_each([&](Watch& watch) { learn_from_channels(watch, layers, options.smooths); });

  if (options.counts_values) {
    calibration.samples = observer.observe(
        with_tensors(model, watches), indices, "calibrating", effort, [](Watch& watch, std::span<Tensor> tensor) {
          divide_along(tensor[0], watch.axis_of(tensor[0]), watch.statistics.factors);
          watch.statistics.histogram.add(tensor[0].data<float>());
        });
    return calibration;
  }
  calibration.samples = piloted + observer.observe(with_summaries(model, watches, false), indices.subspan(piloted),
                                                   "calibrating", effort, add_summary);
  for (Watch& watch : watches)
    watch.statistics.histogram.range = joint_range(watch.channels.ranges, watch.statistics.factors);
  return calibration;
}

}  // namespace strop::quant
