// If and Loop. They are inferred only at load, so their kernels check their operands again.

#include <algorithm>

#include "base/cancel.h"
#include "ops/control/shared.h"
#include "ops/infer.h"
#include "ops/tensor/shared.h"

namespace strop {
namespace {

void require_condition(const Fact& fact) {
  require_dtype(fact, DType::kBool);
  require_one_element(fact, "the condition");
}

bool holds(const Tensor& condition) {
  if (condition.dtype() != DType::kBool || condition.size() != 1) {
    fail("the condition must be one bool, but is {}", describe(condition));
  }
  return condition.to_int() != 0;
}

std::optional<bool> known_condition(const Fact& fact) {
  const Tensor value = fact.known_value();
  return value.dtype() == DType::kBool && value.size() == 1 ? std::optional(holds(value)) : std::nullopt;
}

/// What is true of a value that is one of two.
Fact either(const Fact& a, const Fact& b) {
  require_same_dtype(a, b);
  Fact merged = element_type(a.dtype != DType::kUndefined ? a : b);
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return merged;
  merged.shape = a.shape;
  for (size_t i = 0; i < a.shape->size(); ++i) {
    if ((*a.shape)[i] != (*b.shape)[i]) (*merged.shape)[i] = Dim::unknown();
  }
  if (a.has_elements() && b.has_elements() && a.elements() == b.elements()) merged.symbolic = a.elements();
  return merged;
}

struct If : Operator {
  explicit If(const Node& node)
      : then_branch(node.attributes.graph("then_branch")), else_branch(node.attributes.graph("else_branch")) {
    data_dependent = true;
  }

  void require_outputs(size_t count) const {
    require_signature(then_branch, 0, count);
    require_signature(else_branch, 0, count);
  }

  void infer(Facts in, std::span<Fact> out) const override {
    require_outputs(out.size());
    require_condition(in[0]);
    strop::infer(then_branch);
    strop::infer(else_branch);
    const std::optional<bool> condition = known_condition(in[0]);
    const Graph& first = condition.value_or(true) ? then_branch : else_branch;
    const Graph& second = condition.value_or(false) ? then_branch : else_branch;
    for (size_t i = 0; i < out.size(); ++i) out[i] = either(first.outputs()[i]->fact, second.outputs()[i]->fact);
  }

  void reference(const Call& call) const override {
    require_outputs(call.out.size());
    const bool condition = holds(call.in[0]);
    std::vector<Tensor> results = call.subgraphs->run(condition ? then_branch : else_branch, {});
    for (size_t i = 0; i < results.size(); ++i) {
      // Where only the other branch's type was known, inference took it for both.
      require_element_type(results[i], (condition ? else_branch : then_branch).outputs()[i]->fact);
      call.out[i] = std::move(results[i]);
    }
  }

  Graph& then_branch;
  Graph& else_branch;
};

/// The inputs are a trip count, a condition and the carried values. The body takes the iteration's number, the
/// condition and those values, and gives the condition, those values and the outputs to stack.
struct Loop : Operator {
  static constexpr CarriedValues kCarried{.first_input = 2, .first_output = 1};

  explicit Loop(const Node& node) : body(node.attributes.graph("body")) { data_dependent = true; }

  size_t count_carried(size_t inputs, size_t outputs) const {
    const size_t carried = std::max<size_t>(inputs, 2) - 2;
    if (outputs < carried) fail("it carries {} values, but has only {} outputs", carried, outputs);
    require_signature(body, 2 + carried, 1 + outputs);
    return carried;
  }

  /// Some exporters declare the iteration's number or the condition as a vector of one element, and rely on it.
  Shape scalar_shape(size_t input) const {
    const std::optional<Dims>& declared = body.input_ports[input].declared.shape;
    return declared && declared->size() == 1 ? Shape{1} : Shape{};
  }

  Dim iterations(Facts in) const {
    const bool never_breaks =
        (!in.has(1) || known_condition(in[1]) == true) && known_condition(body.outputs()[0]->fact) == true;
    return never_breaks && in.has(0) && in[0].has_elements() ? max(in[0].elements()[0], 0) : Dim::unknown();
  }

  void infer(Facts in, std::span<Fact> out) const override {
    std::vector<Fact> carried(count_carried(in.size(), out.size()));
    if (in.has(0)) {
      require_integer(in[0]);
      require_one_element(in[0], "the trip count");
    }
    if (in.has(1)) require_condition(in[1]);
    for (size_t i = 0; i < carried.size(); ++i) {
      if (in.has(2 + i)) carried[i] = in[2 + i];
    }
    body.inputs()[0]->fact = Fact(DType::kI64, to_dims(scalar_shape(0)));
    body.inputs()[1]->fact = Fact(DType::kBool, to_dims(scalar_shape(1)));
    body.inputs()[1]->fact.symbolic = Dims{1};  // Or else the body would not be running.
    std::ranges::move(kCarried.infer(body, carried), out.begin());
    const Dim count = iterations(in);
    for (size_t i = carried.size(); i < out.size(); ++i) out[i] = stacked_fact(body.outputs()[1 + i]->fact, 0, count);
  }

  void reference(const Call& call) const override {
    const std::span<Tensor> carried = call.out.first(count_carried(call.in.size(), call.out.size()));
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = call.in.has(2 + i) ? call.in[2 + i] : Tensor();
    if (call.in.has(0)) require_integer(Fact::of(call.in[0]));
    const int64_t trips = call.in.has(0) ? call.in[0].to_int() : INT64_MAX;
    const Tensor running = Tensor::from_ints(DType::kBool, scalar_shape(1), Ints{1});
    std::vector<std::vector<Tensor>> collected(call.out.size() - carried.size());

    bool condition = !call.in.has(1) || holds(call.in[1]);
    for (int64_t trip = 0; trip < trips && condition; ++trip) {
      check_cancelled();
      std::vector<Tensor> arguments{Tensor::from_ints(DType::kI64, scalar_shape(0), {&trip, 1}), running};
      std::ranges::move(carried, std::back_inserter(arguments));
      std::vector<Tensor> results = call.subgraphs->run(body, std::move(arguments));
      condition = holds(results[0]);
      kCarried.pass_on(body, results, carried);
      for (size_t i = 0; i < collected.size(); ++i) append_item(collected[i], results[1 + carried.size() + i]);
    }
    for (size_t i = 0; i < collected.size(); ++i) {
      call.out[carried.size() + i] = stack_iterations(collected[i], body, 1 + carried.size() + i, 0);
    }
  }

  Graph& body;
};

}  // namespace

void register_branches_and_loops(Registry& registry) {
  registry.add<If>("If");
  registry.add<Loop>("Loop");
}

}  // namespace strop
