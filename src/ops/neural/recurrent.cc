#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ops/math/facts.h"
#include "ops/math/unary.h"
#include "ops/math/wide.h"

namespace strop {
namespace {

using Activation = Recurrent::Activation;
using Cell = Recurrent::Cell;

struct NamedActivation {
  std::string_view name;
  /// How many of alpha and beta it takes from the node's lists.
  int parameters;
  Activation defaults;
};

constexpr NamedActivation kActivations[] = {
    {"relu", 0, {.fn = UnaryFn::kRelu}},
    {"tanh", 0, {.fn = UnaryFn::kTanh}},
    {"sigmoid", 0, {.fn = UnaryFn::kSigmoid}},
    {"softsign", 0, {.fn = UnaryFn::kSoftsign}},
    {"softplus", 0, {.fn = UnaryFn::kSoftplus}},
    {"leakyrelu", 1, {.fn = UnaryFn::kLeakyRelu, .alpha = 0.01F}},
    {"thresholdedrelu", 1, {.fn = UnaryFn::kThresholdedRelu, .alpha = 1}},
    {"elu", 1, {.fn = UnaryFn::kElu, .alpha = 1}},
    {"hardsigmoid", 2, {.fn = UnaryFn::kHardSigmoid, .alpha = 0.2F, .beta = 0.5F}},
    {"affine", 2, {.kind = Activation::Kind::kAffine, .alpha = 1}},
    {"scaledtanh", 2, {.kind = Activation::Kind::kScaledTanh, .alpha = 1, .beta = 1}},
};

std::vector<std::string> default_activations(Cell cell) {
  if (cell == Cell::kRnn) return {"tanh"};
  if (cell == Cell::kGru) return {"sigmoid", "tanh"};
  return {"sigmoid", "tanh", "tanh"};
}

std::vector<Activation> read_activations(const Attributes& attributes, Cell cell, size_t directions) {
  const std::vector<std::string> defaults = default_activations(cell);
  const size_t count = defaults.size() * directions;
  std::vector<std::string> names = attributes.texts("activations");
  if (names.empty()) {
    for (size_t i = 0; i < count; ++i) names.push_back(defaults[i % defaults.size()]);
  }
  // RNN's default in the schema lists two whatever the direction, and exporters copy it.
  if (cell == Cell::kRnn && names.size() == 2) names.resize(count);
  if (names.size() != count) fail("it needs {} activations, but has {}", count, names.size());

  const std::vector<float> alphas = attributes.numbers("activation_alpha");
  const std::vector<float> betas = attributes.numbers("activation_beta");
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<Activation> result;
  for (const std::string& name : names) {
    const auto* known = std::ranges::find_if(kActivations, [&](const NamedActivation& candidate) {
      return std::ranges::equal(name, candidate.name, [](unsigned char a, char b) { return std::tolower(a) == b; });
    });
    if (known == std::end(kActivations)) fail("'{}' is not an activation", name);
    Activation& activation = result.emplace_back(known->defaults);
    if (known->parameters > 0 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (known->parameters > 1 && beta != betas.end()) activation.beta = *beta++;
  }
  return result;
}

void activate(const Activation& f, std::span<double> values) {
  if (f.kind == Activation::Kind::kUnary) return apply_unary(f.fn, f.alpha, f.beta, values);
  for (double& x : values)
    x = f.kind == Activation::Kind::kAffine ? f.alpha * x + f.beta : f.alpha * std::tanh(f.beta * x);
}

/// One direction's weights, and the state of the sequence that it is working through.
class Stepper {
 public:
  Stepper(const Recurrent& op, const Call& call, int64_t direction)
      : op_(op), functions_(op.activations(direction)), size_(call.in[Recurrent::kR].dim(2)) {
    const int64_t width = op.gates() * size_;
    const auto part = [&](size_t input, int64_t count) {
      std::vector<double> values = buffer<double>(count);
      if (call.in.has(input)) load<double>(call.in[input], direction * count, values);
      return values;
    };
    w_ = part(Recurrent::kW, width * call.in[Recurrent::kW].dim(2));
    r_ = part(Recurrent::kR, width * size_);
    bias_ = part(Recurrent::kBias, 2 * width);
    peepholes_ = part(Recurrent::kPeepholes, 3 * size_);
    gates_ = buffer<double>(width);
    hidden = cell = scratch_ = buffer<double>(size_);
  }

  void step(std::span<const double> x) {
    std::ranges::fill(gates_, 0);
    for (int64_t g = 0; g < op_.gates(); ++g) project(w_, 0, g, x, gate(g));
    if (op_.cell == Cell::kGru) return step_gru();
    for (int64_t g = 0; g < op_.gates(); ++g) recur(g, hidden, gate(g));
    if (op_.cell == Cell::kLstm) return step_lstm();
    open(0, functions_[0]);
    std::ranges::copy(gates_, hidden.begin());
  }

  std::vector<double> hidden;
  std::vector<double> cell;

 private:
  std::span<double> gate(int64_t g) { return std::span(gates_).subspan(g * size_, size_); }

  /// Adds gate `g`'s rows of `weights` times `x`, and its bias, to `sums`.
  void project(const std::vector<double>& weights, int64_t bias_offset, int64_t g, std::span<const double> x,
               std::span<double> sums) {
    for (int64_t i = 0; i < size_; ++i) {
      const double* row = weights.data() + (g * size_ + i) * x.size();
      double sum = bias_[bias_offset + g * size_ + i];
      for (size_t k = 0; k < x.size(); ++k) sum += row[k] * x[k];
      sums[i] += sum;
    }
    poller_.advance(size_ * std::ssize(x));
  }

  void recur(int64_t g, std::span<const double> state, std::span<double> sums) {
    project(r_, op_.gates() * size_, g, state, sums);
  }

  std::span<double> open(int64_t g, const Activation& function) {
    for (double& value : gate(g)) value = std::clamp<double>(value, -op_.clip, op_.clip);
    activate(function, gate(g));
    return gate(g);
  }

  std::span<double> open_with_peephole(int64_t g) {
    for (int64_t i = 0; i < size_; ++i) gates_[g * size_ + i] += peepholes_[g * size_ + i] * cell[i];
    return open(g, functions_[0]);
  }

  void step_gru() {
    recur(0, hidden, gate(0));
    recur(1, hidden, gate(1));
    const std::span<double> update = open(0, functions_[0]);
    const std::span<double> reset = open(1, functions_[0]);
    const std::span<double> candidate = gate(2);
    if (op_.linear_before_reset) {
      std::ranges::fill(scratch_, 0);
      recur(2, hidden, scratch_);
      for (int64_t i = 0; i < size_; ++i) candidate[i] += reset[i] * scratch_[i];
    } else {
      for (int64_t i = 0; i < size_; ++i) scratch_[i] = reset[i] * hidden[i];
      recur(2, scratch_, candidate);
    }
    open(2, functions_[1]);
    for (int64_t i = 0; i < size_; ++i) hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
  }

  void step_lstm() {
    const std::span<double> input = open_with_peephole(0);
    const std::span<double> forget = open_with_peephole(2);
    const std::span<double> candidate = open(3, functions_[1]);
    for (int64_t i = 0; i < size_; ++i) {
      cell[i] = (op_.input_forget ? 1 - input[i] : forget[i]) * cell[i] + input[i] * candidate[i];
    }
    const std::span<double> output = open_with_peephole(1);
    std::ranges::copy(cell, hidden.begin());
    activate(functions_[2], hidden);
    for (int64_t i = 0; i < size_; ++i) hidden[i] *= output[i];
  }

  const Recurrent& op_;
  std::span<const Activation> functions_;
  int64_t size_;
  std::vector<double> w_, r_, bias_, peepholes_, gates_, scratch_;
  CancelPoller poller_;
};

}  // namespace

Recurrent::Recurrent(const Node& node, Cell cell_kind)
    : cell(cell_kind),
      direction(static_cast<Direction>(node.attributes.choice("direction", {"forward", "reverse", "bidirectional"}))),
      batch_first(node.attributes.flag("layout")),
      clip(node.attributes.number("clip", INFINITY)),
      linear_before_reset(node.attributes.flag("linear_before_reset")),
      input_forget(node.attributes.flag("input_forget")),
      activations_(read_activations(node.attributes, cell, directions())) {
  if (!(clip > 0)) fail("'clip' must be positive, but is {}", clip);
  if (node.attributes.has("hidden_size")) hidden_size_ = node.attributes.get<int64_t>("hidden_size");
}

std::span<const Activation> Recurrent::activations(int64_t direction_index) const {
  const size_t count = activations_.size() / directions();
  return std::span(activations_).subspan(direction_index * count, count);
}

Ints Recurrent::sequence_lengths(const Tensor* lengths, int64_t batch, int64_t steps) {
  Ints result = lengths != nullptr ? lengths->to_ints() : Ints(batch, steps);
  for (int64_t length : result) {
    if (length < 0 || length > steps) fail("a sequence length of {} is out of range for {} steps", length, steps);
  }
  return result;
}

void Recurrent::infer(Facts in, std::span<Fact> out) const {
  require_at_most_inputs(in, cell == Cell::kLstm ? 8 : 6);
  if (out.size() > (cell == Cell::kLstm ? 3 : 2)) fail("it has too many outputs");
  const DType dtype = common_float_dtype(in, kX, kLengths);
  for (size_t i = kInitialHidden; i < in.size(); ++i) {
    if (in.has(i)) require_same_dtype(in[kX], in[i]);
  }
  if (in.has(kLengths)) require_integer(in[kLengths]);
  for (size_t i = 0; i < out.size(); ++i) out[i] = Fact(dtype, unknown_dims(i == 0 ? 4 : 3));

  const Dims x = in[kX].shape.value_or(unknown_dims(3));
  if (x.size() != 3) require_rank(in[kX], 3, "X");
  require_rank(in[kR], 3, "R");
  const Dim& steps = x[batch_first ? 1 : 0];
  const Dim& batch = x[batch_first ? 0 : 1];
  const Dim hidden = hidden_size_ ? Dim(*hidden_size_) : in[kR].dim(2);
  const Dims state = batch_first ? Dims{batch, directions(), hidden} : Dims{directions(), batch, hidden};
  require_shape(in[kW], {directions(), hidden * gates(), x[2]}, "W");
  require_shape(in[kR], {directions(), hidden * gates(), hidden}, "R");
  if (in.has(kBias)) require_shape(in[kBias], {directions(), hidden * (2 * gates())}, "B");
  if (in.has(kLengths)) require_shape(in[kLengths], {batch}, "sequence_lens");
  if (in.has(kInitialHidden)) require_shape(in[kInitialHidden], state, "initial_h");
  if (in.has(kInitialCell)) require_shape(in[kInitialCell], state, "initial_c");
  if (in.has(kPeepholes)) require_shape(in[kPeepholes], {directions(), hidden * 3}, "P");
  out[0].shape = batch_first ? Dims{batch, steps, directions(), hidden} : Dims{steps, directions(), batch, hidden};
  for (Fact& final_state : out.subspan(1)) final_state.shape = state;
}

void Recurrent::reference(const Call& call) const {
  const Tensor& x = call.in[kX];
  const int64_t steps = x.dim(batch_first ? 1 : 0);
  const int64_t batch = x.dim(batch_first ? 0 : 1);
  const int64_t hidden = call.in[kR].dim(2);
  const Ints lengths = sequence_lengths(call.in.has(kLengths) ? &call.in[kLengths] : nullptr, batch, steps);
  for (Tensor& output : call.out) output = Tensor::zeros(output.dtype(), output.shape());
  std::vector<double> input = buffer<double>(x.dim(2));
  for (int64_t d = 0; d < directions(); ++d) {
    Stepper stepper(*this, call, d);
    const std::span<double> states[] = {stepper.hidden, stepper.cell};
    for (int64_t b = 0; b < batch; ++b) {
      if (lengths[b] == 0) continue;
      const int64_t state_offset = (batch_first ? b * directions() + d : d * batch + b) * hidden;
      for (size_t i = 0; i < 2; ++i) {
        std::ranges::fill(states[i], 0);
        if (call.in.has(kInitialHidden + i)) load(call.in[kInitialHidden + i], state_offset, states[i]);
      }
      for (int64_t done = 0; done < lengths[b]; ++done) {
        const int64_t t = runs_backwards(d) ? lengths[b] - 1 - done : done;
        load<double>(x, (batch_first ? b * steps + t : t * batch + b) * x.dim(2), input);
        stepper.step(input);
        const int64_t row = batch_first ? (b * steps + t) * directions() + d : (t * directions() + d) * batch + b;
        store(states[0], call.out[0], row * hidden);
      }
      for (size_t i = 1; i < call.out.size(); ++i) store(states[i - 1], call.out[i], state_offset);
    }
  }
}

Cost Recurrent::cost(Facts in, std::span<const Fact> out) const {
  const auto rows = static_cast<double>((in[kX].dim(0) * in[kX].dim(1)).value());
  return with_multiply_adds(Operator::cost(in, out), rows * (element_total(in[kW]) + element_total(in[kR])));
}

}  // namespace strop
