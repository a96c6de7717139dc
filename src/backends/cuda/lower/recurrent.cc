// RNN, GRU and LSTM. One product projects the inputs of all steps, and a recurrence then goes through them.

#include "ops/recurrent.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cuda/lower/elementwise.h"
#include "backends/cuda/lower/factors.h"
#include "backends/cuda/lower/lowerings.h"
#include "backends/cuda/lower/positions.h"
#include "backends/cuda/lower/products.h"

namespace strop::cuda {
namespace {

using Cell = Recurrent::Cell;

Scalar activated(Code& code, const Recurrent::Activation& f, const Scalar& x) {
  using Kind = Recurrent::Activation::Kind;
  if (f.kind == Kind::kUnary) return apply(code, f.fn, x, f.alpha, f.beta);
  const char* spelling = f.kind == Kind::kAffine ? "{0} * {2} + {1}" : "{0} * tanh({1} * {2})";
  return code.let(x.dtype, fmt::format(fmt::runtime(spelling), literal(f.alpha, x.dtype).text,
                                       literal(f.beta, x.dtype).text, x.text));
}

/// Neighbouring threads that work out one hidden unit of one sequence at one step.
struct Team {
  int lanes;
  Index direction, sample, unit;
  /// How many steps have been taken.
  Index done;
  /// The condition that this thread is the one that stores.
  std::string leads;
};

class Recurrence {
 public:
  Recurrence(Planner& p, const Recurrent& op);

  void emit();
  void define_outputs();

 private:
  Expr operand(size_t i) const { return p_.input(i) != nullptr ? p_.reusable(p_.input(i)) : nullptr; }
  void project_inputs();
  void set_initial(const View& state, size_t input);
  /// A step has two where every unit needs the reset gates of all.
  int phases() const { return op_.cell == Cell::kGru && !op_.linear_before_reset ? 2 : 1; }
  Launch looping_kernel() const;
  Launch stepping_kernel(int phase, const View& counters) const;
  Team team_for(Code& code, int lanes, const Index& sequence, const Index& unit, const Index& done) const;
  void write_phase(Code& code, const Team& team, int phase) const;
  /// For each gate from `first` up to `end`, the unit's row of R times `state`, and its bias.
  std::vector<Scalar> recur(Code& code, const Team& team, const View& state, const Index& copy, int64_t first,
                            int64_t end) const;
  Scalar length(Code& code, const Index& sample) const;
  Scalar activate(Code& code, const Team& team, size_t function, const Scalar& x) const;
  Scalar open(Code& code, const Team& team, size_t function, const std::string& sum) const;
  /// Each takes the gates' projected inputs and recurrent sums, and gives the new hidden state.
  Scalar finish_gru(Code& code, const Team& team, const std::vector<Scalar>& inputs, const std::vector<Scalar>& sums,
                    const Scalar& before) const;
  Scalar finish_lstm(Code& code, const Team& team, const std::vector<Scalar>& inputs, const std::vector<Scalar>& sums,
                     const std::string& is_live) const;

  Planner& p_;
  const Recurrent& op_;
  DType dtype_;
  int64_t steps_, batch_, size_;
  /// Null where they are left out.
  Expr bias_, lengths_, peepholes_;
  std::optional<Bounds> length_bounds_;
  View weights_;
  /// `[steps, batch, directions * gates * hidden]`.
  View projected_;
  /// `[copies, directions, batch, hidden]`. Steps go to and fro between two copies of the hidden state. A GRU with two
  /// phases has its update gate in `cell_`, and the state that the reset gate lets through in `reset_`.
  View hidden_, cell_, reset_;
  /// `[steps, directions, batch, hidden]`.
  std::optional<View> y_;
};

Recurrence::Recurrence(Planner& p, const Recurrent& op)
    : p_(p),
      op_(op),
      dtype_(working_type(p.fact(p.input(Recurrent::kX)).dtype)),
      steps_(p.shape(p.input(Recurrent::kX))[op.batch_first ? 1 : 0]),
      batch_(p.shape(p.input(Recurrent::kX))[op.batch_first ? 0 : 1]),
      size_(p.shape(p.input(Recurrent::kR))[2]),
      bias_(operand(Recurrent::kBias)),
      lengths_(operand(Recurrent::kLengths)),
      peepholes_(operand(Recurrent::kPeepholes)) {
  if (lengths_) {
    length_bounds_.emplace(p, p.input(Recurrent::kLengths), 0, steps_, [steps = steps_](int64_t length) {
      const Tensor lengths = Tensor::vector(Ints{length});
      Recurrent::sequence_lengths(&lengths, 1, steps);
    });
  }
  const auto state = [&](int64_t copies) { return p.allocate(dtype_, {copies, op.directions(), batch_, size_}); };
  hidden_ = state(2);
  cell_ = state(1);
  reset_ = state(1);
  if (p.is_wanted(p.output())) {
    y_ = p.allocate(p.fact(p.output()).dtype, {steps_, op.directions(), batch_, size_},
                    op.batch_first ? Ints{2, 0, 1, 3} : row_major(4));
  }
}

void Recurrence::project_inputs() {
  const Shape w = p_.shape(p_.input(Recurrent::kW));
  Shape shape = p_.shape(p_.input(Recurrent::kX));
  shape.back() = w[0] * w[1];
  Formula sums = filled(shape, literal(0, dtype_));
  if (w[2] != 0) {
    const Expr rows = share(*reshaped(p_.formula(p_.input(Recurrent::kW)), {shape.back(), w[2]}));
    const auto options =
        options_for(matrix_product(p_, p_.formula(p_.input(Recurrent::kX)), share(permuted(rows, {1, 0}))));
    sums = p_.produce(shape, dtype_, row_major(3), {}, [=](Planner& planner, const Epilogue& epilogue) {
      planner.emit(epilogue.info, options(planner, epilogue));
    });
  }
  projected_ = p_.allocate(dtype_, shape);
  p_.emit(share(std::move(sums)), projected_);
  if (op_.batch_first) projected_ = projected_.permuted(Ints{1, 0, 2});
}

void Recurrence::set_initial(const View& state, size_t input) {
  View first = *state.sliced(0, 0, 1).reshaped({op_.directions(), batch_, size_});
  if (op_.batch_first) first = first.permuted(Ints{1, 0, 2});
  p_.emit(p_.input(input) != nullptr ? p_.formula(p_.input(input)) : share(filled(first.shape, literal(0, dtype_))),
          first);
}

Scalar Recurrence::length(Code& code, const Index& sample) const {
  return lengths_ ? length_bounds_->checked(code, lengths_->at(code, {sample})) : code.let(DType::kI64, number(steps_));
}

Scalar Recurrence::activate(Code& code, const Team& team, size_t function, const Scalar& x) const {
  const Scalar first = activated(code, op_.activations(0)[function], x);
  const Scalar last = activated(code, op_.activations(op_.directions() - 1)[function], x);
  if (first.text == last.text) return first;
  return code.let(dtype_, fmt::format("{} == 0 ? {} : {}", code.text(team.direction), first.text, last.text));
}

Scalar Recurrence::open(Code& code, const Team& team, size_t function, const std::string& sum) const {
  Scalar x = code.let(dtype_, sum);
  if (std::isfinite(op_.clip))
    x = apply(code, BinaryFn::kMin, apply(code, BinaryFn::kMax, x, literal(-op_.clip, dtype_)),
              literal(op_.clip, dtype_));
  return activate(code, team, function, x);
}

std::vector<Scalar> Recurrence::recur(Code& code, const Team& team, const View& state, const Index& copy, int64_t first,
                                      int64_t end) const {
  std::vector<Scalar> sums(op_.gates());
  for (int64_t gate = first; gate < end; ++gate) sums[gate] = {code.variable(dtype_, "0"), dtype_};
  const auto add_terms = [&](const Index& k) {
    const Scalar x = code.load(state, {copy, team.direction, team.sample, k});
    for (int64_t gate = first; gate < end; ++gate)
      code.line("{} += {} * {};", sums[gate].text, x.text,
                code.load(weights_, {team.direction, team.unit + gate * size_, k}).text);
  };
  code.line("#pragma unroll 4");
  code.loop(size_, add_terms, fmt::format("threadIdx.x % {}", team.lanes), team.lanes);
  for (int64_t gate = first; gate < end; ++gate) {
    const std::string& sum = sums[gate].text;
    for (int distance = team.lanes / 2; distance > 0; distance /= 2)
      code.line("{0} += __shfl_xor_sync(~0u, {0}, {1});", sum, distance);
    if (bias_)
      code.line("{} += {};", sum, bias_->at(code, {team.direction, team.unit + (op_.gates() + gate) * size_}).text);
  }
  return sums;
}

Scalar Recurrence::finish_gru(Code& code, const Team& team, const std::vector<Scalar>& inputs,
                              const std::vector<Scalar>& sums, const Scalar& before) const {
  const auto gate = [&](int i) { return open(code, team, 0, fmt::format("{} + {}", inputs[i].text, sums[i].text)); };
  const Scalar update = phases() == 1 ? gate(0) : code.load(cell_, {0, team.direction, team.sample, team.unit});
  const Scalar reset = phases() == 1 ? gate(1) : literal(1, dtype_);
  const Scalar candidate = open(code, team, 1, fmt::format("{} + {} * {}", inputs[2].text, reset.text, sums[2].text));
  return code.let(dtype_, fmt::format("(1 - {0}) * {1} + {0} * {2}", update.text, candidate.text, before.text));
}

Scalar Recurrence::finish_lstm(Code& code, const Team& team, const std::vector<Scalar>& inputs,
                               const std::vector<Scalar>& sums, const std::string& is_live) const {
  const auto gate = [&](int i, const Scalar& cell) {
    std::string sum = fmt::format("{} + {}", inputs[i].text, sums[i].text);
    if (peepholes_)
      sum += fmt::format(" + {} * {}", peepholes_->at(code, {team.direction, team.unit + i * size_}).text, cell.text);
    return open(code, team, 0, sum);
  };
  const Position own = {0, team.direction, team.sample, team.unit};
  const Scalar before = code.load(cell_, own);
  const Scalar input = gate(0, before);
  const Scalar forget = op_.input_forget ? code.let(dtype_, "1 - " + input.text) : gate(2, before);
  const Scalar candidate = open(code, team, 1, fmt::format("{} + {}", inputs[3].text, sums[3].text));
  const Scalar cell =
      code.let(dtype_, fmt::format("{} * {} + {} * {}", forget.text, before.text, input.text, candidate.text));
  code.block(fmt::format("if ({})", is_live), [&] { code.store(cell_, own, cell); });
  const Scalar output = gate(1, cell);
  return apply(code, BinaryFn::kMul, output, activate(code, team, 2, cell));
}

void Recurrence::write_phase(Code& code, const Team& team, int phase) const {
  const auto at = [&](const Index& first) { return Position{first, team.direction, team.sample, team.unit}; };
  const bool is_last = phase == phases() - 1;
  const int64_t first_gate = phase == 0 ? 0 : 2;
  const int64_t end_gate = is_last ? op_.gates() : 2;
  const std::vector<Scalar> sums =
      recur(code, team, phase == 0 ? hidden_ : reset_, phase == 0 ? team.done % 2 : 0, first_gate, end_gate);
  code.block(fmt::format("if ({})", team.leads), [&] {
    const std::string done = code.text(team.done);
    const Scalar count = length(code, team.sample);
    const std::string is_live = code.let(DType::kBool, fmt::format("{} < {}", done, count.text)).text;
    const std::string backwards = fmt::format("({} || {} == 1)", op_.runs_backwards(0), code.text(team.direction));
    const Index time =
        code.index(fmt::format("{0} && {1} ? {2} - 1 - {3} : {3}", is_live, backwards, count.text, done), steps_);
    std::vector<Scalar> inputs(op_.gates());
    for (int64_t gate = first_gate; gate < end_gate; ++gate) {
      const Index row = team.unit + gate * size_;
      inputs[gate] = code.load(projected_, {time, team.sample, team.direction * (op_.gates() * size_) + row});
      if (bias_) inputs[gate] = apply(code, BinaryFn::kAdd, inputs[gate], bias_->at(code, {team.direction, row}));
    }
    const Scalar before = code.load(hidden_, at(team.done % 2));
    const auto gate = [&](int i) { return open(code, team, 0, fmt::format("{} + {}", inputs[i].text, sums[i].text)); };
    if (!is_last) {
      code.store(cell_, at(0), gate(0));
      return code.store(reset_, at(0), apply(code, BinaryFn::kMul, gate(1), before));
    }
    const Scalar after = op_.cell == Cell::kRnn   ? gate(0)
                         : op_.cell == Cell::kGru ? finish_gru(code, team, inputs, sums, before)
                                                  : finish_lstm(code, team, inputs, sums, is_live);
    code.store(hidden_, at((team.done + 1) % 2),
               code.let(dtype_, fmt::format("{} ? {} : {}", is_live, after.text, before.text)));
    if (y_) code.store(*y_, at(time), code.let(dtype_, fmt::format("{} ? {} : 0", is_live, after.text)));
  });
}

Team Recurrence::team_for(Code& code, int lanes, const Index& sequence, const Index& unit, const Index& done) const {
  // A team past the last unit still takes part in its warp's shuffles.
  const std::string wanted = code.text(unit);
  return {lanes,
          sequence / batch_,
          sequence % batch_,
          code.index(fmt::format("smaller({}, {})", wanted, number(size_ - 1)), size_),
          done,
          fmt::format("threadIdx.x % {} == 0 && {} < {}", lanes, wanted, number(size_))};
}

/// A block takes one sequence through all its steps.
Launch Recurrence::looping_kernel() const {
  constexpr int kLanes = 8;
  const int teams = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(size_, 8, 64)));
  const int64_t sequences = op_.directions() * batch_;
  Code code = p_.code();
  code.function("void run()", [&] {
    const Index sequence = code.index("blockIdx.x", sequences);
    const Index own = code.index(fmt::format("threadIdx.x / {}", kLanes), teams);
    code.line("#pragma unroll 1");
    code.loop(steps_, [&](const Index& done) {
      for (int phase = 0; phase < phases(); ++phase) {
        code.loop(ceil_div(size_, teams), [&](const Index& round) {
          write_phase(code, team_for(code, kLanes, sequence, round * teams + own, done), phase);
        });
        code.line("__syncthreads();");
      }
    });
  });
  return std::move(code).finish({{sequences, 1, 1}, teams * kLanes});
}

constexpr int kWarpsPerStep = 4;

/// One phase of one step, with a warp for each unit. Each block counts the steps, so that one kernel serves them all.
Launch Recurrence::stepping_kernel(int phase, const View& counters) const {
  constexpr int kLanes = 32;
  Code code = p_.code();
  code.function("void run()", [&] {
    const Position block = position_of(code.index("blockIdx.x", counters.size()), counters.shape);
    const Scalar done = code.load(counters, block);
    const Index unit = block[1] * kWarpsPerStep + code.index(fmt::format("threadIdx.x / {}", kLanes), kWarpsPerStep);
    write_phase(code, team_for(code, kLanes, block[0], unit, code.index(done.text, steps_)), phase);
    if (phase < phases() - 1) return;
    code.line("__syncthreads();");
    code.block("if (threadIdx.x == 0)", [&] { code.store(counters, block, code.let(done.dtype, done.text + " + 1")); });
  });
  return std::move(code).finish({{counters.size(), 1, 1}, kWarpsPerStep * kLanes});
}

void Recurrence::emit() {
  // One multiprocessor would take longer to read more weights than a launch takes.
  constexpr int64_t kMostLoopedWeights = 1 << 16;
  if (steps_ == 0) return;
  project_inputs();
  weights_ = p_.stored(p_.input(Recurrent::kR), p_.fact(p_.input(Recurrent::kR)).dtype, row_major(3));
  set_initial(hidden_, Recurrent::kInitialHidden);
  if (op_.cell == Cell::kLstm) set_initial(cell_, Recurrent::kInitialCell);
  const Shape shape = {steps_, op_.directions(), batch_, size_};
  if (op_.gates() * size_ * size_ <= kMostLoopedWeights) return p_.emit(p_.info(shape), "recurrence", looping_kernel());

  const View counters = p_.allocate(counting_type(steps_), {op_.directions() * batch_, ceil_div(size_, kWarpsPerStep)});
  p_.emit(share(filled(counters.shape, literal(0, counters.dtype))), counters);
  Candidate all;
  for (int phase = 0; phase < phases(); ++phase) all.launches.push_back(stepping_kernel(phase, counters));
  for (int64_t i = 0; i < (steps_ - 1) * phases(); ++i) all.launches.push_back(all.launches[i]);
  p_.emit(p_.info(shape), {{"steps", [&] { return std::move(all); }}});
}

void Recurrence::define_outputs() {
  if (y_) p_.define(p_.output(), op_.batch_first ? y_->permuted(Ints{2, 0, 1, 3}) : *y_, false);
  for (const size_t i : {1, 2}) {
    if (!p_.is_wanted(p_.output(i))) continue;
    Formula last = derived_from({}, p_.shape(p_.output(i)), dtype_);
    last.at = [*this, i, copy = i == 1 ? steps_ % 2 : 0](Code& code, Position at) {
      if (op_.batch_first) std::swap(at[0], at[1]);
      const Scalar count = length(code, at[1]);
      if (steps_ == 0) return literal(0, dtype_);
      const Scalar state = code.load(i == 1 ? hidden_ : cell_, {copy, at[0], at[1], at[2]});
      return code.let(dtype_, fmt::format("{} > 0 ? {} : 0", count.text, state.text));
    };
    p_.define(p_.output(i), std::move(last));
  }
}

void lower_recurrent(Planner& p, const Recurrent& op) {
  Recurrence recurrence(p, op);
  recurrence.emit();
  recurrence.define_outputs();
}

}  // namespace

Offer find_recurrent(const Node& node) { return offer_for(node, lower_recurrent); }

}  // namespace strop::cuda
