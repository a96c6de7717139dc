// The operators that run a body once for each part of their inputs.

#include <algorithm>

#include "base/cancel.h"
#include "ops/control/shared.h"
#include "ops/infer.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

/// The fact of one position of an axis.
Fact layer_fact(const Fact& x, int64_t axis) {
  require_tensor(x);
  Fact each = x.type();
  if (each.shape) each.shape->erase(each.shape->begin() + resolve_axis(axis, x.rank()));
  return each;
}

/// An entry of an attribute that has one for each operand, or is absent for all zeros.
int64_t entry(const Ints& list, size_t i) {
  if (!list.empty() && i >= list.size()) fail("an attribute lists too few axes or directions");
  return list.empty() ? 0 : list[i];
}

/// The inputs are the states and then the scanned tensors; the outputs are the final states and the stacked outputs.
struct Scan : Operator {
  static constexpr CarriedValues kStates{.first_input = 0, .first_output = 0};

  explicit Scan(const Node& node)
      : body(node.attributes.graph("body")),
        scanned(node.attributes.get<int64_t>("num_scan_inputs")),
        input_axes(node.attributes.integers("scan_input_axes")),
        input_directions(node.attributes.integers(node.version < 9 ? "directions" : "scan_input_directions")),
        output_axes(node.attributes.integers("scan_output_axes")),
        output_directions(node.attributes.integers("scan_output_directions")) {
    data_dependent = true;
  }

  size_t count_states(size_t inputs, size_t outputs) const {
    if (scanned < 1 || static_cast<size_t>(scanned) > inputs || outputs < inputs - scanned) {
      fail("{} scanned inputs do not fit {} inputs and {} outputs", scanned, inputs, outputs);
    }
    require_signature(body, inputs, outputs);
    return inputs - scanned;
  }

  /// The number of steps, which all scanned inputs must agree on.
  Dim length(Facts in, size_t states) const {
    Dim steps = Dim::unknown();
    for (size_t i = states; i < in.size(); ++i) {
      require_tensor(in[i]);
      if (in[i].shape) steps = common_size(in[i].dim(entry(input_axes, i - states)), steps, "the scanned lengths");
    }
    return steps;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    std::vector<Fact> states(count_states(in.size(), out.size()));
    const Dim steps = length(in, states.size());
    for (size_t i = 0; i < in.size(); ++i) {
      if (i < states.size()) {
        states[i] = in[i];
      } else {
        body.inputs()[i]->fact = layer_fact(in[i], entry(input_axes, i - states.size()));
      }
    }
    std::ranges::move(kStates.infer(body, states), out.begin());
    for (size_t i = states.size(); i < out.size(); ++i) {
      out[i] = stacked_fact(body.outputs()[i]->fact, entry(output_axes, i - states.size()), steps);
    }
  }

  void reference(const Call& call) const override {
    const std::span<Tensor> states = call.out.first(count_states(call.in.size(), call.out.size()));
    const int64_t steps = length(KnownFacts(call.in).get(), states.size()).value();
    for (size_t i = 0; i < states.size(); ++i) states[i] = call.in[i];
    std::vector<std::vector<Tensor>> collected(call.out.size() - states.size());

    for (int64_t step = 0; step < steps; ++step) {
      check_cancelled();
      std::vector<Tensor> arguments;
      std::ranges::move(states, std::back_inserter(arguments));
      for (int64_t i = 0; i < scanned; ++i) {
        const Tensor& x = call.in[states.size() + i];
        const int64_t position = entry(input_directions, i) != 0 ? steps - 1 - step : step;
        arguments.push_back(layer(x, resolve_axis(entry(input_axes, i), x.rank()), position));
      }
      std::vector<Tensor> results = call.subgraphs->run(body, std::move(arguments));
      kStates.pass_on(body, results, states);
      for (size_t i = 0; i < collected.size(); ++i) append_item(collected[i], results[states.size() + i]);
    }
    for (size_t i = 0; i < collected.size(); ++i) {
      if (entry(output_directions, i) != 0) std::ranges::reverse(collected[i]);
      call.out[states.size() + i] = stack_iterations(collected[i], body, states.size() + i, entry(output_axes, i));
    }
  }

  Graph& body;
  int64_t scanned;
  Ints input_axes;
  Ints input_directions;
  Ints output_axes;
  Ints output_directions;
};

/// Opset 8 puts a batch axis before every operand, and takes each sample's length as its first input.
struct BatchedScan : Scan {
  explicit BatchedScan(const Node& node) : Scan(node) {
    if (!input_axes.empty() || !output_axes.empty()) fail("it has no attributes for axes before opset 9");
  }

  Dim batch_size(Facts in) const {
    Dim batch = Dim::unknown();
    for (size_t i = 1; i < in.size(); ++i) {
      require_tensor(in[i]);
      if (in[i].shape) batch = common_size(in[i].dim(0), batch, "the batch sizes");
    }
    if (in.has(0)) {
      require_indices(in[0]);
      require_shape(in[0], {batch}, "the lengths");
    }
    return batch;
  }

  void infer(Facts in, std::span<Fact> out) const override {
    const Dim batch = batch_size(in);
    std::vector<Fact> sample(in.size());
    std::vector<const Fact*> present;
    for (size_t i = 1; i < in.size(); ++i) present.push_back(&(sample[i] = layer_fact(in[i], 0)));
    Scan::infer(present, out);
    for (Fact& fact : out) fact = stacked_fact(fact, 0, batch);
  }

  void reference(const Call& call) const override {
    const size_t states = count_states(std::max<size_t>(call.in.size(), 1) - 1, call.out.size());
    const int64_t batch = batch_size(KnownFacts(call.in).get()).value();
    const int64_t steps = call.in[1 + states].dim(1);
    const Ints lengths = call.in.has(0) ? call.in[0].to_ints() : Ints();
    std::vector<std::vector<Tensor>> collected(call.out.size());
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t length = lengths.empty() ? steps : lengths[b];
      if (length < 1 || length > steps) fail("the length {} is out of range for {} steps", length, steps);
      std::vector<Tensor> sample(call.in.size());
      std::vector<const Tensor*> present;
      for (size_t i = 1; i < call.in.size(); ++i) {
        sample[i] = layer(call.in[i], 0, b);
        if (i > states && call.in[i].dim(1) != steps) fail("the scanned lengths differ");
        if (i > states) sample[i] = section(sample[i], 0, 0, length);
        present.push_back(&sample[i]);
      }
      Scan::reference({present, call.out, call.subgraphs});
      for (size_t i = 0; i < collected.size(); ++i) {
        append_item(collected[i], i < states ? call.out[i] : padded(call.out[i], steps));
      }
    }
    for (size_t i = 0; i < collected.size(); ++i) call.out[i] = stack(collected[i], 0);
  }

  static Tensor padded(const Tensor& x, int64_t steps) {
    Shape missing = x.shape();
    missing[0] = steps - missing[0];
    return concatenate(std::vector{x, Tensor::zeros(x.dtype(), missing)}, 0);
  }
};

/// An input that is not a sequence is passed whole to every run of the body.
struct SequenceMap : Operator {
  explicit SequenceMap(const Node& node) : body(node.attributes.graph("body")) { data_dependent = true; }

  void infer(Facts in, std::span<Fact> out) const override {
    require_signature(body, in.size(), out.size());
    require_dtype(in[0], DType::kSequence);
    for (size_t i = 0; i < in.size(); ++i) {
      Fact item;
      item.dtype = in[i].item_dtype;
      body.inputs()[i]->fact = in[i].dtype == DType::kSequence ? item : in[i].type();
    }
    strop::infer(body);
    for (size_t i = 0; i < out.size(); ++i) out[i] = sequence_fact(body.outputs()[i]->fact.dtype);
  }

  void reference(const Call& call) const override {
    require_signature(body, call.in.size(), call.out.size());
    require_dtype(Fact::of(call.in[0]), DType::kSequence);
    const size_t length = call.in[0].items().size();
    for (size_t i = 1; i < call.in.size(); ++i) {
      if (call.in[i].dtype() == DType::kSequence && call.in[i].items().size() != length) {
        fail("the sequences have {} and {} items", length, call.in[i].items().size());
      }
    }
    std::vector<std::vector<Tensor>> collected(call.out.size());
    for (size_t item = 0; item < length; ++item) {
      check_cancelled();
      std::vector<Tensor> arguments;
      for (size_t i = 0; i < call.in.size(); ++i) {
        arguments.push_back(call.in[i].dtype() == DType::kSequence ? call.in[i].items()[item] : call.in[i]);
      }
      const std::vector<Tensor> results = call.subgraphs->run(body, std::move(arguments));
      for (size_t i = 0; i < collected.size(); ++i) {
        require_tensor(Fact::of(results[i]));
        append_item(collected[i], results[i]);
        require_same_dtype(Fact::of(results[i]), Fact::of(collected[i][0]));
      }
    }
    for (size_t i = 0; i < collected.size(); ++i) {
      const DType dtype = length > 0 ? collected[i][0].dtype() : body.outputs()[i]->fact.dtype;
      call.out[i] = Tensor::sequence(dtype, std::move(collected[i]));
    }
  }

  Graph& body;
};

}  // namespace

void register_scans(Registry& registry) {
  registry.add<BatchedScan>("Scan", 8);
  registry.add<Scan>("Scan", 9);
  registry.add<SequenceMap>("SequenceMap", 17);
}

}  // namespace strop
