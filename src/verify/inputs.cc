#include "verify/inputs.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "rewrite/prepare.h"
#include "verify/demands.h"
#include "verify/random.h"
#include "verify/sizes.h"

namespace strop {
namespace {

constexpr double kSampleRate = 16000;

/// Gives the element at a row-major position.
using Source = std::function<double(int64_t)>;

Tensor fill(DType dtype, const Shape& shape, const Source& source) {
  Tensor tensor(dtype, shape);
  constexpr int64_t kChunk = 1024;
  double chunk[kChunk];
  for (int64_t start = 0; start < tensor.size(); start += kChunk) {
    const int64_t count = std::min(kChunk, tensor.size() - start);
    for (int64_t i = 0; i < count; ++i) chunk[i] = source(start + i);
    narrow(chunk, count, dtype, tensor.mutable_bytes() + start * size_of(dtype));
  }
  return tensor;
}

Source always(double value) {
  return [=](int64_t) { return value; };
}

/// Makes up the tensors for a graph whose inputs have static shapes.
class Generator {
 public:
  Generator(const Graph& graph, const InputRequest& request)
      : graph_(graph), size_class_(request.size_class), fill_(request.fill), random_(request.seed) {}

  Tensor make(const Port& port, const Value& input) {
    const Fact& fact = input.fact;
    if (is_container(fact.dtype) || !(is_numeric(fact.dtype) || fact.dtype == DType::kString)) {
      fail("input '{}' is {}, which Strop cannot make up: give it a value", port.name, describe(fact));
    }
    if (!fact.has_static_shape()) fail("input '{}' declares no rank: give it a shape or a value", port.name);
    const Shape shape = to_shape(fact.dims());
    if (fact.dtype == DType::kString) return words(shape);
    return fill(fact.dtype, shape, fill_ ? fill_ : source(port.name, input, shape));
  }

 private:
  bool uneven() const { return size_class_ == SizeClass::kSmallUneven; }

  Tensor words(const Shape& shape) {
    constexpr std::string_view kWords[] = {"a", "The", "quick fox", "42"};
    Tensor tensor(DType::kString, shape);
    for (std::string_view& word : tensor.mutable_data<std::string_view>()) word = kWords[random_.below(4)];
    return tensor;
  }

  Source source(std::string_view name, const Value& input, const Shape& shape) {
    const DType dtype = input.fact.dtype;
    const bool single = element_count(shape) == 1;
    if (mentions(name, {"mask"}) && !single) return mask(shape.back());
    if (dtype == DType::kBool && single) return always(uneven() ? 0 : 1);
    if (dtype == DType::kBool) return between(0, 2);
    const Demands demands = demands_on(input);
    if (demands.length) return always(static_cast<double>(*demands.length));
    if (demands.index_limit) {
      const int bits = is_float(dtype) ? 31 : std::min(bits_of(dtype), 32) - (is_signed(dtype) ? 1 : 0);
      return between(0, std::clamp<int64_t>(*demands.index_limit, 1, int64_t{1} << bits));
    }
    if (single && (name == "sr" || (mentions(name, {"sampl"}) && mentions(name, {"rate"})))) {
      return always(demands.compared_with.value_or(kSampleRate));
    }
    return is_float(dtype) ? reals(single, demands) : integers(name, input, shape, demands);
  }

  /// Only checks get padding. It is at the end of a row, so that no query loses all its keys.
  Source mask(int64_t length) const {
    if (size_class_ == SizeClass::kTypical) return always(1);
    return [=](int64_t i) { return i % length == 0 || i % length < length - 1 - i / length % 3 ? 1 : 0; };
  }

  Source between(int64_t low, int64_t end) {
    return [=, this](int64_t) { return static_cast<double>(low + random_.below(end - low)); };
  }

  Source reals(bool single, const Demands& demands) {
    // A lone number is most often a threshold, a scale or a temperature.
    if (single || demands.positive) return [this](int64_t) { return 0.1 + 0.8 * random_.uniform(); };
    const double spread = uneven() ? 3 : 1;  // Wide enough to reach the flat ends of Clip and Sigmoid.
    return [=, this](int64_t) { return spread * random_.bell(); };
  }

  Source integers(std::string_view name, const Value& input, const Shape& shape, const Demands& demands) {
    const DType dtype = input.fact.dtype;
    if (mentions(name, {"len"}) && shape.size() <= 1) return always(static_cast<double>(first_free_length()));
    if (mentions(name, {"position"}) && !shape.empty()) {
      return [length = shape.back()](int64_t i) { return static_cast<double>(i % length); };
    }
    const bool single = element_count(shape) == 1;
    if (single && demands.compared_with && !uneven()) return always(*demands.compared_with);
    // With no reader to learn from, as in a server's metadata, these index all but the smallest of tables.
    if (input.uses().empty() && bits_of(dtype) > 8) return between(single ? 1 : 0, 2);
    if (single || demands.positive) return between(1, 4);
    if (bits_of(dtype) <= 8) {
      const int64_t count = int64_t{1} << bits_of(dtype);
      return is_signed(dtype) ? between(-count / 2, count / 2) : between(0, count);
    }
    if (!uneven() || !is_signed(dtype)) return between(1, 10);
    return [this](int64_t) { return static_cast<double>((1 + random_.below(9)) * (1 - 2 * random_.below(2))); };
  }

  /// The first size that is free and not a batch: what an input called `lengths` most likely measures.
  int64_t first_free_length() const {
    for (size_t i = 0; i < graph_.input_ports.size(); ++i) {
      const Fact& declared = graph_.input_ports[i].declared;
      const Fact& actual = graph_.inputs()[i]->fact;
      if (!declared.shape || !actual.has_static_shape()) continue;
      for (size_t axis = 1; axis < declared.rank(); ++axis) {
        if (!declared.dims()[axis].is_constant()) return actual.dims()[axis].value();
      }
    }
    return 1;
  }

  const Graph& graph_;
  SizeClass size_class_;
  Source fill_;
  Random random_;
};

/// A copy to try sizes on, with functions inlined where Strop can, so that the uses inside them count.
Model trial_copy(const Model& model) {
  if (!model.functions.empty()) {
    try {
      Model copy = model.clone();
      prepare_for_engine(copy, /*simplify=*/false);
      return copy;
    } catch (const Error&) {  // Inference steps over the nodes that it does not know.
    }
  }
  return model.clone();
}

}  // namespace

Inputs make_inputs(const Model& model, const InputRequest& request) {
  const FixedSizes fixed = resolve_sizes(*model.graph, request.sizes, request.given);
  const Model copy = trial_copy(model);
  Graph& graph = *copy.graph;
  std::vector<Tensor> given(graph.inputs().size());
  for (const auto& [name, tensor] : request.given) given[find_input(graph, name)] = tensor;

  Inputs inputs;
  std::optional<Error> first_refusal;
  const auto accept = [&](const std::vector<AssumedSize>& assumed) {
    inputs = {.tensors = given, .assumed = assumed};
    Generator generator(graph, request);
    for (size_t i = 0; i < given.size(); ++i) {
      const Port& port = graph.input_ports[i];
      if (given[i] || (port.default_value && !fixed.shapes[i])) continue;
      if (port.is_optional && is_container(port.declared.dtype)) continue;
      inputs.tensors[i] = generator.make(port, *graph.inputs()[i]);
      inputs.generated.push_back(port.name);
    }
    try {
      if (request.trial) request.trial(inputs.tensors);
      return true;
    } catch (const Error& error) {
      if (!first_refusal) first_refusal = error;
      return false;
    }
  };
  if (!search_sizes(graph, fixed, request.size_class, accept)) throw *first_refusal;
  return inputs;
}

}  // namespace strop
